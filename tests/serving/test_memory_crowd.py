"""Many clients at once, on a server with little memory."""

from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest

from tests.serving.helpers import HEALTH, METRICS, health_of
from tests.support.measured import MeasuredServer
from tests.support.servers import wait_until

LIMIT = 128 << 20
CLIENTS = 64


def work(server, seed, sizes):
    random = np.random.default_rng(seed)
    with server.connect(timeout=240) as remote:
        for turn, rows in enumerate(random.permutation(sizes)):
            row = random.standard_normal(1024, np.float32)
            x = np.broadcast_to(row, (rows, 1024))
            if (seed + turn) % 3 == 0:
                assert (remote.abs(x) == np.abs(row)).all()
            elif (seed + turn) % 3 == 1:
                assert np.abs(remote.fft.rfft(x[:1024]) - np.fft.rfft(row).astype(np.complex64)).max() < 1e-3
            else:
                assert (remote.nanmedian(x[:512], 0) == row).all()


@pytest.fixture
def server():
    with MeasuredServer("--memory-limit", LIMIT, *HEALTH, *METRICS) as running:
        yield running


@pytest.mark.slow
def test_64_clients_get_right_answers_within_the_limit_while_health_answers(server):
    work(server, 0, [4, 4, 4])
    idle = server.held_bytes()
    longest_queue = 0
    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(work, server, seed, [1, 60, 300, 4096]) for seed in range(CLIENTS)]
        while wait(clients, 0.2).not_done:
            assert health_of(server.health_address) == health_of(server.address) == "SERVING"
            longest_queue = max(longest_queue, server.metric("gradwire_queued_calls"))
    for client in clients:
        client.result()
    assert longest_queue > 0
    assert server.peak_bytes() - idle <= LIMIT


@pytest.mark.slow
def test_36_clients_of_an_awkward_fft_stay_within_the_limit_and_the_memory_comes_back():
    limit, x = 64 << 20, np.random.default_rng(0).standard_normal(300_007, np.float32)
    expected = np.fft.rfft(x)

    def transform(length):
        with server.connect() as remote:
            return remote.fft.rfft(x[:length])

    with MeasuredServer("--memory-limit", limit) as server, ThreadPoolExecutor(36) as pool:
        transform(10_007)
        idle = server.held_bytes()
        for spectrum in pool.map(transform, [len(x)] * 36):
            assert np.abs(spectrum - expected).max() < 0.1
        assert server.peak_bytes() - idle <= limit
        wait_until(lambda: server.held_bytes() - idle < limit // 3, 30)
