import pytest

import gradwire
from tests.support.relay import Relay
from tests.support.servers import Server


@pytest.fixture(scope="package")
def own_server():
    """A server that these tests may restart, and whose cache holds only their values."""
    with Server("--metrics-listen", "127.0.0.1:0") as running:
        yield running


@pytest.fixture
def client(own_server):
    with own_server.connect() as connected:
        yield connected


@pytest.fixture
def relay(own_server):
    with Relay(own_server.address) as running:
        yield running


@pytest.fixture
def relayed(relay):
    with gradwire.connect(relay.address) as connected:
        yield connected
