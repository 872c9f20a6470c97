"""Whole NumPy programs give NumPy's answer, and download little else."""

import json

import pytest

from tests.serving.helpers import run_python
from tests.support.relay import Relay

# Headers, and gRPC's own frames.
OVERHEAD = 8 << 10


@pytest.mark.parametrize(
    ("name", "most_sent", "most_round_trips", "state_bytes"),
    [
        ("stack", 450_000, 2, 96 * 96 * 8),
        ("align", 3_160_000, 4, 16),
        # The 12,000 ops are sent on in pieces.
        ("richardson_lucy", 500_000, 7, 4 * 48 * 48 * 8),
        # Each test of convergence reads one number.
        ("pagerank", 1_120_000, 45, 2_000_000),
    ],
)
def test_a_program_without_torch(server, name, most_sent, most_round_trips, state_bytes):
    with Relay(server.address) as relay:
        done = run_python("-m", "tests.arrays.programs", name, relay.address)
    assert done.returncode == 0, done.stderr
    report, traffic = json.loads(done.stdout), relay.traffic
    assert traffic.sent < most_sent
    assert traffic.received < report["answer_bytes"] + report["checkpoints"] * state_bytes + OVERHEAD
    # Connecting and closing take one each.
    assert traffic.round_trips <= 2 + most_round_trips + report["checkpoints"]
