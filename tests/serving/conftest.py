import pytest

from tests.serving.helpers import HEALTH, METRICS
from tests.support.servers import Server


@pytest.fixture(scope="module")
def faulty():
    """A server on which `relu` never ends, `sqrt` has a bug and `tanh` breaks the device."""
    with Server(*METRICS, *HEALTH, launcher=("-m", "tests.serving.faulty")) as server:
        yield server
