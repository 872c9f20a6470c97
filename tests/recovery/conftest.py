import pytest

from gradwire.runtime import checkpoints
from tests.recovery.phoenix import Phoenix


@pytest.fixture(scope="module")
def phoenix():
    with Phoenix() as running:
        yield running


@pytest.fixture(scope="module")
def own_server(phoenix):
    return phoenix


@pytest.fixture
def checkpoint_every(monkeypatch):
    """Takes the clock out of the schedule: a checkpoint falls due at every so many askings."""

    def set_period(period):
        def is_due(schedule, count_unsaved_bytes):
            schedule.askings = getattr(schedule, "askings", 0) + 1
            return schedule.askings % period == 0

        monkeypatch.setattr(checkpoints.Schedule, "is_due", is_due)

    return set_period
