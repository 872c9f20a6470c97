"""Direct calls, fused gradients and values on the server, from 64 clients at once under a small limit."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import gradwire
from tests.support.measured import MeasuredServer

LIMIT = 128 << 20
CLIENTS = 64
# Rows of 1024 floats. The gradient and the stored values of the last size cannot fit.
SIZES = (4, 100, 1000, 12_000)


def direct(remote, x):
    return remote.fft.rfft(x)[[0, -1]], np.fft.rfft(x[[0, -1]])


def fused_gradient(remote, x):
    def loss(x):
        return remote.sum(remote.tanh(x) * x)

    row = x[0].astype(float)
    return remote.value_and_grad(loss)(x)[1][-1], np.tanh(row) + row / np.cosh(row) ** 2


def values_on_the_server(remote, x):
    start = state = remote.put(x)
    expected = x[0]
    for _ in range(3):
        state, expected = remote.tanh(state) + start, np.tanh(expected) + x[0]
        found = remote.get(state[-1])
    return found, expected


KINDS = (direct, fused_gradient, values_on_the_server)


def client(server, seed, sizes):
    random, outcomes = np.random.default_rng(seed), Counter()
    for kind in random.permutation(KINDS):
        x = np.broadcast_to(random.standard_normal(1024, np.float32), (random.choice(sizes), 1024))
        with server.connect(timeout=240) as remote:
            try:
                np.testing.assert_allclose(*kind(remote, x), rtol=1e-3, atol=1e-3)
                outcomes[kind, "right"] += 1
            except gradwire.LimitExceeded as error:
                assert "MiB" in str(error) and len(x) == max(SIZES), error
                outcomes[kind, "refused"] += 1
    return outcomes


def test_every_answer_is_right_or_a_clear_refusal_and_memory_stays_within_the_limit():
    with MeasuredServer("--memory-limit", LIMIT) as server, ThreadPoolExecutor(CLIENTS) as pool:
        client(server, 0, [40])
        idle = server.held_bytes()
        sizes = [SIZES if seed % 8 == 0 else SIZES[:-1] for seed in range(CLIENTS)]
        outcomes = sum(pool.map(client, [server] * CLIENTS, range(CLIENTS), sizes), Counter())
        assert server.peak_bytes() - idle <= LIMIT
    assert all(outcomes[kind, "right"] > CLIENTS // 2 for kind in KINDS)
    assert outcomes[fused_gradient, "refused"] + outcomes[values_on_the_server, "refused"] > 0
