"""A log that cannot be written stops nothing."""

import numpy as np
import pytest

import gradwire
from gradwire_protos.v1.ops_pb2 import UnaryRequest
from tests.serving import raw
from tests.serving.helpers import assert_serves
from tests.support import needs

# The server's standard error is a pipe that nobody reads: either closed, or full.
BROKEN_LOG = """
import fcntl, os
from gradwire_server import cli
reader, writer = os.pipe()
os.dup2(writer, 2)
{}
cli.main()
"""
FAULTS = {"closed": "os.close(reader)", "full": "os.write(2, bytes(fcntl.fcntl(2, fcntl.F_GETPIPE_SZ)))"}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_server_refuses_drops_and_stops_as_usual(start_server, fault):
    needs.linux()
    server = start_server("--stall-timeout", 1, launcher=("-c", BROKEN_LOG.format(FAULTS[fault])))
    with server.connect(timeout=20) as remote:
        with pytest.raises(gradwire.LimitExceeded):
            remote.fft.fft(np.ones(4), n=2**40)
        with raw.Call(server.address, "NegForward", UnaryRequest(x=raw.announced(1 << 20))) as stalled:
            assert stalled.replies.code().name == "CANCELLED"
        assert_serves(remote)
    server.process.terminate()
    assert server.process.wait(20) == 0
