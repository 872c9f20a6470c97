"""A client on the newest torch, with a GPU of its own."""

from tests.standin.gpu import StandIn
from tests.support.servers import ROOT, Server


def test_gradwire_run_leaves_a_local_gpu_alone():
    local = StandIn(dry=True)
    with Server() as server:
        inside = ["-q", "--noconftest", "-p", "no:cacheprovider", ROOT / "tests" / "run" / "inside.py"]
        assert "passed" in local.run("gradwire", "run", "-m", "pytest", *inside, GRADWIRE_ADDRESS=server.address)
    assert (local.registers.launches, local.registers.peak_bytes) == (0, 0)
