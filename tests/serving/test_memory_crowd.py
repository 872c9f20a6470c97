"""Many clients at once, on a server with little memory."""

from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np

from tests.serving.helpers import HEALTH, METRICS, health_of
from tests.support import needs
from tests.support.servers import DEVICE, peak_resident_bytes, reset_peak_resident_bytes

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


def test_64_clients_get_right_answers_within_the_limit_while_health_answers(start_server):
    needs.linux()
    server = start_server("--memory-limit", LIMIT, *HEALTH, *METRICS)
    work(server, 0, [4, 4, 4])
    idle = server.resident_bytes()
    reset_peak_resident_bytes(server.process.pid)
    longest_queue = 0
    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(work, server, seed, [1, 60, 300, 4096]) for seed in range(CLIENTS)]
        while wait(clients, 0.2).not_done:
            assert health_of(server.health_address) == health_of(server.address) == "SERVING"
            longest_queue = max(longest_queue, server.metric("gradwire_queued_calls"))
    for client in clients:
        client.result()
    assert longest_queue > 0
    if DEVICE == "cpu":
        assert peak_resident_bytes(server.process.pid) - idle <= LIMIT
