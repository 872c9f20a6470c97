import pytest

from tests.support.relay import Relay
from tests.support.servers import Server


@pytest.fixture(scope="module")
def quiet_server():
    """A server that no other module's pins are on."""
    with Server("--metrics-listen", "127.0.0.1:0") as running:
        yield running


@pytest.fixture
def client(quiet_server):
    with quiet_server.connect() as connected:
        yield connected


@pytest.fixture
def relay(server):
    with Relay(server.address) as running:
        yield running
