"""Values that go cold on the device move to the host's memory, and come back when they are used."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import pairwise

import numpy as np
import pytest
import scipy.sparse

import gradwire
from tests.serving.helpers import METRICS
from tests.sharing.runs import MIB, Counter, zeros
from tests.standin.gpu import StandIn
from tests.support.servers import wait_until

pytestmark = pytest.mark.filterwarnings("ignore:the server is full")
LIMIT = ("--memory-limit", "64MiB", *METRICS)


@pytest.fixture(scope="module")
def small():
    gpu = StandIn(dry=False)
    with gpu.serve(*LIMIT, "--host-memory-limit", "256MiB", fresh=True) as running:
        yield running


def test_states_of_twice_the_devices_memory_take_turns_with_no_replay(small):
    with ExitStack() as stack:
        # Without recovery, any value that was dropped would raise.
        clients = [stack.enter_context(small.connect(recover=recover)) for recover in (True, False, True, False)]
        counters = [Counter(remote, 32).run(1) for remote in clients]
        for _ in range(3):
            for counter in counters:
                counter.run(2)
        info = clients[0].info()
        assert info.cache_bytes > 2 * info.memory_limit >= 2 * (info.cache_bytes - info.offloaded_bytes)
        assert info.client_offloaded_bytes >= 32 * MIB
        with ExitStack() as running:
            started = [running.enter_context(counter.running()).steps for counter in counters]
            wait_until(lambda: all(x.steps > steps + 10 for x, steps in zip(counters, started, strict=True)), 100)
        assert all(counter.is_whole() for counter in counters)
        assert [(remote.stats().replays, remote.stats().bytes_sent // (33 * MIB)) for remote in clients] == [(0, 0)] * 4
    assert small.metric("gradwire_out_of_memory_total") == small.metric("gradwire_cache_misses_total") == 0


def test_a_turn_lasts_for_many_steps(small):
    order = []

    def run(counter):
        while len(order) < 300:
            order.append(counter.run(1))

    with small.connect() as one, small.connect() as other, ThreadPoolExecutor() as pool:
        list(pool.map(run, [Counter(one, 36), Counter(other, 36)]))
    assert 1 <= sum(x is not y for x, y in pairwise(order)) < 100


def test_sparse_values_and_pins_move_too_and_are_read_where_they_are(small):
    matrix = scipy.sparse.random_array((900, 700), density=0.1, dtype=np.float32, rng=0, format="csr")
    doubled = gradwire.Coo(np.array([[2, 0, 2]]), np.array([1.0, 2, 3]))
    with small.connect(recover=False) as idle, small.connect() as busy:
        pin, x = idle.pin(matrix), np.arange(700, dtype=np.float32)
        stored = [idle.put(matrix) * 2, idle.put(matrix.tocoo()) * 2, idle.put(doubled), idle.put(zeros(20)) + 1]
        idle.sync()
        large = busy.xp.ones(57 << 18, dtype=np.float32)
        assert float(large[-1]) == 1
        offloaded = idle.info().client_offloaded_bytes
        assert offloaded > 20 * MIB
        found = idle.get([stored[0], stored[1], stored[3]])
        assert [(each != 2 * matrix).nnz for each in found[:2]] == [0, 0] and (found[2] == 1).all()
        assert idle.info().client_offloaded_bytes == offloaded
        assert idle.get(stored[2]).values.tolist() == [2, 4]
        for product in (idle.get(stored[0] @ x), idle.get(stored[1] @ x), 2 * (pin @ x)):
            np.testing.assert_allclose(product, 2 * matrix @ x, rtol=1e-5)
    assert small.metric("gradwire_cache_misses_total") == 0


def test_once_the_host_is_full_too_a_newcomer_is_refused_and_the_others_go_on(small):
    with ExitStack() as stack:
        counters = []
        with pytest.raises(gradwire.Unavailable, match="server is full"):
            while True:
                counters.append(Counter(stack.enter_context(small.connect(timeout=6)), 32).run(1))
        assert len(counters) >= 4
        assert all(counter.run(1).is_whole() and not counter.remote.stats().replays for counter in counters)


def test_an_idle_notebook_gives_the_device_back_and_a_read_needs_little_of_the_host():
    gpu, flags = StandIn(dry=False), ("--memory-limit", "512MiB", "--host-memory-limit", "128MiB", "--cache-idle", 1)
    with gpu.serve(*flags, fresh=True) as server, server.connect(recover=False) as remote:
        counter = Counter(remote, 60).run(1)
        held = gpu.registers.held_bytes
        wait_until(lambda: gpu.registers.held_bytes <= held - 60 * MIB)
        assert remote.info().client_offloaded_bytes >= 60 * MIB
        assert counter.run(1).is_whole()
        larger_than_the_host = remote.xp.arange(40 << 20, dtype=np.int32)
        remote.sync()
        assert np.array_equal(remote.get(larger_than_the_host), np.arange(40 << 20))
        del larger_than_the_host
        wait_until(lambda: remote.info().client_offloaded_bytes >= 60 * MIB)
        # The upload needs the host's memory, so the idle value goes back to the device.
        with server.connect(timeout=20) as other:
            assert Counter(other, 80).run(1).is_whole()
        assert counter.is_whole()


def test_a_value_that_is_too_large_for_the_host_keeps_its_place():
    gpu = StandIn(dry=True)
    flags = ("--memory-limit", "2GiB", "--host-memory-limit", "1GiB")
    with gpu.serve(*flags, fresh=True) as server, server.connect() as first, server.connect(timeout=2) as second:
        held = [first.xp.ones(1100 << 18, dtype=np.float32)]
        first.sync()
        held.append(second.xp.ones(800 << 18, dtype=np.float32))
        with pytest.raises(gradwire.Unavailable, match="server is full"):
            second.sync()
