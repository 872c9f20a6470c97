"""A connection that is moving data is never ended as silent.

The timers run three times as fast here, and so does the link: it stands for 2 MB at 60 KB/s. A ping sent after 12 s
would be stuck behind that upload for twice as long as it may take.
"""

import numpy as np
import pytest

import gradwire
from gradwire.transport import attempts
from tests.support.relay import Relay

SPEED_UP = 3
HURRIED_SERVER = f"""
from gradwire_server import cli
from gradwire_server.serving import streams
streams._SLOW_HEADER_SECONDS /= {SPEED_UP}
cli.main()
"""


@pytest.fixture(autouse=True)
def hurried_timers(hurry_pings):
    hurry_pings(SPEED_UP)


@pytest.mark.slow
def test_a_slow_upload_arrives_on_one_connection(start_server):
    server = start_server(launcher=("-c", HURRIED_SERVER))
    with Relay(server.address, bits_per_second=8 * 60e3 * SPEED_UP) as link:
        with gradwire.connect(link.address, timeout=60) as remote:
            assert remote.sum(np.ones(250_000)) == 250_000
        assert (link.connections, link.traffic.sent // 10**6) == (1, 2)


@pytest.mark.slow
def test_a_link_too_slow_for_a_whole_chunk_gets_short_ones_on_the_next_attempt(start_server, monkeypatch):
    monkeypatch.setattr(attempts, "_SLOW_SECONDS", 1)
    server, x = start_server("--stall-timeout", 1.5), np.arange(120_000.0)
    with Relay(server.address, bits_per_second=8 * 300e3) as link, gradwire.connect(link.address, timeout=60) as remote:
        assert np.array_equal(remote.neg(x), -x)
    assert "stalled_calls_dropped" in server.log()
