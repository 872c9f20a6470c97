"""Retries, balancing and failing over."""

import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from itertools import count, islice

import numpy as np
import pytest
import torch

import gradwire
from tests.serving.helpers import METRICS, assert_serves, closed_port
from tests.support.relay import Relay
from tests.support.servers import Server, wait_until


@pytest.fixture(scope="module")
def replicas():
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        yield [stack.enter_context(server) for server in pool.map(lambda _: Server(*METRICS), range(3))]


def connect(replicas, **options):
    return gradwire.connect([server.address for server in replicas], **{"timeout": 120, **options})


def calls_served(replicas, remote, calls):
    def counts():
        return np.array([server.metric("gradwire_calls_total") for server in replicas])

    before = counts()
    for _ in range(calls):
        assert_serves(remote)
    return counts() - before


def serving(replicas, remote):
    return replicas[calls_served(replicas, remote, 1).argmax()]


def test_sticky_keeps_to_one_replica_and_clients_differ(replicas):
    with connect(replicas) as remote:
        assert sorted(calls_served(replicas, remote, 12)) == [0, 0, 12]
    picked = set()

    def another_picks_differently():
        with connect(replicas) as remote:
            picked.add(serving(replicas, remote))
        return len(picked) > 1

    wait_until(another_picks_differently)


def test_round_robin_spreads_calls_and_pins_follow(replicas):
    with connect(replicas, balance="round_robin") as remote:
        wait_until(lambda: calls_served(replicas, remote, 12).tolist() == [4, 4, 4])
        pin = remote.pin(np.arange(4.0))
        assert [remote.sum(pin) for _ in range(9)] == [6] * 9
        pin.release()
        wait_until(lambda: not any(server.metric("gradwire_cache_entries") for server in replicas))


@pytest.mark.parametrize("balance", ["sticky", "round_robin"])
def test_a_replica_that_is_down_is_passed_over(replicas, balance):
    with closed_port() as down, gradwire.connect([down, replicas[0].address], balance=balance) as remote:
        assert calls_served(replicas, remote, 4).tolist() == [4, 0, 0]


@pytest.mark.parametrize("direction", ["sent", "received"])
def test_a_large_call_cut_half_way_is_made_again(replicas, direction):
    x = np.arange(6 << 20, dtype=np.float32)
    with (
        Relay(replicas[0].address, bits_per_second=4e8) as first,
        Relay(replicas[0].address, bits_per_second=4e8) as second,
        gradwire.connect([first.address, second.address]) as remote,
        ThreadPoolExecutor() as pool,
    ):
        call = pool.submit(remote.neg, x)
        wait_until(lambda: any(getattr(relay.traffic, direction) > 1 << 20 for relay in (first, second)))
        cut, spare = sorted((first, second), key=lambda relay: -relay.traffic.sent)
        cut.__exit__()
        assert (call.result() == -x).all()
        assert spare.traffic.sent > x.nbytes


def test_a_replica_gone_silent_is_noticed_and_left(replicas, hurry_pings):
    hurry_pings(6)
    with connect(replicas, timeout=20) as remote:
        silent = serving(replicas, remote)
        silent.process.send_signal(signal.SIGSTOP)
        try:
            assert_serves(remote)
        finally:
            silent.process.send_signal(signal.SIGCONT)


def train(remote):
    """The loss at each step. Every replica runs the same arithmetic, so they can be compared closely."""
    torch.manual_seed(0)
    graph = remote.pin((torch.rand(200, 200, dtype=torch.float64) * (torch.rand(200, 200) < 0.05)).to_sparse())
    features, target = remote.pin(torch.randn(200, 16).double()), torch.rand(200, 5)
    weights = torch.randn(16, 8, dtype=torch.float64, requires_grad=True)
    mix = remote.fuse(lambda w: remote.tanh(remote.sparse.mm(graph, features @ w)))
    while True:
        loss = (remote.fft.rfft(mix(weights)).abs() - target).square().mean()
        weights.data -= 0.01 * torch.autograd.grad(loss, weights)[0]
        yield loss.item()


def test_training_is_undisturbed_by_replicas_killed_under_it(replicas):
    def kill_whichever_serves():
        for _ in range(3):
            busy = next(
                server
                for server, before in ((s, s.metric("gradwire_calls_total")) for _ in count() for s in replicas)
                if finished.wait(0.2) or server.metric("gradwire_calls_total") > before
            )
            busy.restart()

    finished = threading.Event()
    with connect(replicas) as remote, ThreadPoolExecutor() as pool:
        killer, disturbed = pool.submit(kill_whichever_serves), []
        try:
            for loss in train(remote):
                disturbed.append(loss)
                if wait([killer], 0.03).done:
                    break
        finally:
            finished.set()
        killer.result()
        assert sum(server.metric("gradwire_cache_misses_total") for server in replicas) > 0
        assert disturbed == pytest.approx(list(islice(train(remote), len(disturbed))), rel=1e-9)
    assert disturbed[-1] < disturbed[0]


def test_when_every_replica_stays_down_the_timeout_ends_the_call(replicas):
    with Relay(replicas[0].address) as relay, gradwire.connect(relay.address, timeout=2) as remote:
        relay.__exit__()
        state = random.getstate()
        with pytest.raises(gradwire.Unavailable, match=f"{relay.address}.*gave up after"):
            assert_serves(remote)
    assert random.getstate() == state, "retries must not change what a seeded program draws next"
