import gc
import math
import os
import sys
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import pytest
import torch
from hypothesis import HealthCheck, settings

import gradwire
from tests.support.relay import Relay
from tests.support.servers import DEVICE, Server

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# The references are tiny, and spinning threads would take the cores from the servers.
torch.set_num_threads(1)
Server.may_fork = sys.platform == "linux" and DEVICE == "cpu"
for _name in ("GRADWIRE_ADDRESS", "GRADWIRE_TOKEN"):
    os.environ.pop(_name, None)
# For each kind of GPU that is not in use, every `torch.manual_seed` would format the stack, for an error's message.
for _kind in (torch.cuda, torch.xpu, torch.mtia):
    _kind.traceback = SimpleNamespace(format_stack=list)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The modules and the tests live to the end, and each full collection of garbage would walk them all."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and os.environ.get("GRADWIRE_TEST_NO_SKIPS") and not item.get_closest_marker("gpu"):
        report.outcome, report.longrepr = "failed", f"only GPU tests may skip here: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def server():
    """A server with default settings, which tests share."""
    with Server("--metrics-listen", "127.0.0.1:0") as running:
        yield running


@pytest.fixture(scope="session")
def remote(server):
    with server.connect() as client:
        yield client


@pytest.fixture(autouse=True)
def forget_unread_errors(request):
    """The shared client would raise them at the `sync` of whichever test comes next."""
    shared = request.getfixturevalue("remote") if "remote" in request.fixturenames else None
    yield
    if shared:
        shared._dispatcher.runtime.scheduler.rollback.first_error = None


@pytest.fixture(scope="module")
def own_server():
    """A server that a module's tests may restart, and whose cache holds only their values."""
    with Server("--metrics-listen", "127.0.0.1:0") as running:
        yield running


@pytest.fixture
def client(own_server):
    with own_server.connect() as connected:
        yield connected


@pytest.fixture
def relay(server):
    with Relay(server.address) as running:
        yield running


@pytest.fixture
def relayed(relay):
    with gradwire.connect(relay.address) as connected:
        yield connected


@pytest.fixture
def start_server():
    """Starts servers that end with the test."""
    with ExitStack() as stack:
        yield lambda *flags, **options: stack.enter_context(Server(*flags, **options))


@pytest.fixture
def whole_calls(monkeypatch):
    """For tests of what the server does with one large call, which the client would otherwise cut into tiles."""
    monkeypatch.setattr("gradwire.calls.tiling.Tiling.is_possible", False)


@pytest.fixture
def no_checkpoints(monkeypatch):
    """For tests that count bytes or round trips, into which a checkpoint could fall by the clock."""
    monkeypatch.setattr("gradwire.runtime.checkpoints.Schedule.is_due", lambda *given: False)


@pytest.fixture
def long_way():
    """A context in which each op is lowered, and each flush planned and sent whole, as if it were the first."""

    @contextmanager
    def without_shortcuts():
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("gradwire.graph.repeats.LEARNT_AT_SIGHTING", math.inf)
            patch.setattr("gradwire.graph.varying._MOST_FIXED", math.inf)
            patch.setattr("gradwire.runtime.planning._MOST_WEIGHT", 0)
            patch.setattr("gradwire.runtime.steps._AWAITED_BEFORE_EARLY", math.inf)
            patch.setattr("gradwire.runtime.read_cache.ReadCache.recall", lambda *given: None)
            patch.setattr("gradwire.transport.flushes._WIRINGS", 0)
            yield

    return without_shortcuts


@pytest.fixture
def eager_switching():
    """Has threads take turns so often that a race would show."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)
