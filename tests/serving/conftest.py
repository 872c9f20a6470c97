import pytest

from gradwire.transport import targets
from tests.serving.helpers import HEALTH, METRICS
from tests.support.servers import Server


@pytest.fixture
def hurry_pings(monkeypatch):
    """Makes the client's timers for a silent server run so many times as fast."""

    def hurry(factor):
        timers = ("grpc.keepalive_time_ms", "grpc.keepalive_timeout_ms", "grpc.http2.ping_timeout_ms")
        options = [(name, value // factor if name in timers else value) for name, value in targets._OPTIONS]
        monkeypatch.setattr(targets, "_OPTIONS", options)

    return hurry


@pytest.fixture(scope="module")
def faulty():
    """A server on which `relu` never ends, `sqrt` has a bug and `tanh` breaks the device."""
    with Server(*METRICS, *HEALTH, launcher=("-m", "tests.serving.faulty")) as server:
        yield server
