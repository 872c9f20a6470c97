"""Here `server` and `remote` are a real server with `--device cuda`, on a stand-in that gives right answers."""

import json

import pytest

from tests.kernels.sides import ALL_IN_USE
from tests.standin import build
from tests.standin.gpu import StandIn


@pytest.fixture(scope="session", autouse=True)
def needs_standin():
    if not build.is_built():
        pytest.skip("needs the stand-in GPU, which `make test-standin` builds")


@pytest.fixture(scope="session")
def gpu(needs_standin):
    return StandIn(dry=False)


@pytest.fixture(scope="session")
def on_standin(gpu):
    with gpu.serve("--metrics-listen", "127.0.0.1:0") as running, running.connect() as client:
        yield running, client


@pytest.fixture
def server(gpu, on_standin):
    running, client = on_standin
    yield running
    # A right answer from a plain version would say nothing of the path that users get.
    assert dict(client.info().kernels) == {**ALL_IN_USE, "attention": "fused"}
    assert not gpu.registers.illegal_launches


@pytest.fixture
def remote(server, on_standin):
    return on_standin[1]


@pytest.fixture
def count(gpu, server):
    """Gives what some work does once it has run before: the stand-in's counts, and the name and type of each op."""

    def counted(work, warm_up=None):
        (warm_up or work)()
        logged = len(server.log())
        with gpu.registers.counting() as found:
            work()
        calls = [json.loads(line)["ops"] for line in server.log()[logged:].splitlines() if line.startswith('{"ops"')]
        found.typed_ops = [tuple(op) for ops in calls for op in ops]
        found.ops = [name for name, _ in found.typed_ops]
        return found

    return counted
