"""Factorisations and multigrid hierarchies: their memory, their time limit, their reuse and their loss."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count

import numpy as np
import psutil
import pytest
import scipy.sparse as sp
import torch

import gradwire
import gradwire.scipy.sparse.linalg as linalg
from tests.solvers.problems import convection, poisson, relative_residual, saddle_point
from tests.support import needs
from tests.support.servers import wait_until

# Its factors take gigabytes and minutes.
BLOCK = poisson(60, 60, 60)
_scales = count(1)
ONES = np.ones(BLOCK.shape[0])


def helpers_of(server):
    return psutil.Process(server.process.pid).children()


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def helper_seconds(server):
    return sum(sum(helper.cpu_times()[:2]) for helper in helpers_of(server))


def start_helper(remote):
    remote.sparse.solve(next(_scales) * poisson(20, 20), np.ones(400))


@contextmanager
def peak_growth(server):
    """Of the server and its helper together, sampled. It is the one element of a list."""
    family, peak, is_done = [psutil.Process(server.process.pid), *helpers_of(server)], [0], threading.Event()

    def resident():
        with suppress(psutil.NoSuchProcess):
            return sum(each.memory_info().rss for each in family)
        return 0

    def sample(idle):
        while not is_done.wait(0.002):
            peak[0] = max(peak[0], resident() - idle)

    (sampler := threading.Thread(target=sample, args=(resident(),))).start()
    try:
        yield peak
    finally:
        is_done.set()
        sampler.join()


def test_a_factorisation_is_held_to_the_memory_limit_and_auto_does_without(start_server):
    needs.linux()
    server = start_server("--memory-limit", "128MiB", fresh=True)
    a, b = poisson(34, 34, 34), np.ones(34**3)
    with server.connect() as remote:
        start_helper(remote)
        with peak_growth(server) as peak, pytest.raises(gradwire.LimitExceeded, match="limit is 128"):
            remote.sparse.solve(a, b, method="lu")
        assert 32 << 20 < peak[0] <= 128 << 20
        wait_until(lambda: remote.info().memory_reserved == 0)
        assert relative_residual(a, remote.sparse.solve(a, b), b) <= 1e-6
        with pytest.raises(gradwire.NotConverged, match="could not be factorised.*limit is 128"):
            remote.sparse.solve(a - 3.01 * sp.eye_array(len(b)), b, maxiter=30)


def test_a_factorisation_ends_at_the_timeout(own_server, client):
    start_helper(client)
    (helper,) = helpers_of(own_server)
    with own_server.connect(timeout=1.5) as impatient, pytest.raises(gradwire.DeadlineExceeded):
        impatient.sparse.solve(BLOCK, ONES, method="lu")
    wait_until(lambda: not is_alive(helper) and client.info().memory_reserved == 0)
    start_helper(client)


@pytest.mark.parametrize("call", ["eigsh", "svds", "lstsq"])
def test_iterations_end_at_the_timeout(own_server, client, call):
    a = poisson(2, 200_000)
    arguments = {"eigsh": {"k": 3, "which": "LM"}, "svds": {"k": 3}, "lstsq": {"b": np.ones(400_000), "maxiter": 2**40}}
    a = a - 1.0 * sp.eye_array(400_000) if call == "lstsq" else a
    with own_server.connect(timeout=1) as impatient, pytest.raises(gradwire.DeadlineExceeded):
        getattr(impatient.sparse, call)(a, **arguments[call])
    wait_until(lambda: client.info().memory_reserved == 0)


@contextmanager
def factorising(server, remote):
    """Gives a helper that is at work, and the future of its call."""
    start_helper(remote)
    (helper,), before = helpers_of(server), helper_seconds(server)
    with ThreadPoolExecutor(1) as pool:
        solving = pool.submit(remote.sparse.solve, BLOCK, ONES, method="lu")
        wait_until(lambda: sum(helper.cpu_times()[:2]) > before + 0.3)
        try:
            yield helper, solving
        finally:
            remote.close()


def test_other_calls_go_on_meanwhile_and_a_killed_helper_is_an_error(start_server):
    server = start_server()
    with server.connect() as client, factorising(server, server.connect()) as (helper, solving):
        a, b = convection(21, 21), np.ones(441)
        assert relative_residual(a, client.sparse.solve(a, b), b) <= 1e-12
        helper.kill()
        with pytest.raises(gradwire.LimitExceeded, match="was killed"):
            solving.result()


def test_a_helper_does_not_outlive_its_server(start_server):
    server = start_server()
    with factorising(server, server.connect()) as (helper, _):
        server.process.kill()
        wait_until(lambda: not is_alive(helper))


@pytest.mark.parametrize("a", [saddle_point(60), poisson(30, 30, 30)], ids=["factors", "multigrid"])
def test_backward_and_later_solves_reuse_the_set_up(own_server, client, a):
    b = torch.ones(a.shape[0], dtype=torch.float64, requires_grad=True)
    x = client.sparse.solve(a, b)
    # With no helper at hand, any further set-up would start one.
    for helper in helpers_of(own_server):
        helper.kill()
        wait_until(lambda helper=helper: not is_alive(helper))
    x.sum().backward()
    assert torch.equal(client.sparse.solve(a.copy(), b), x)
    assert np.array_equal(client.get(client.sparse.solve(client.put(a), np.ones(len(b)))), x.detach())
    assert not any(map(is_alive, helpers_of(own_server)))
    np.testing.assert_allclose(client.sparse.solve(2 * a, b).detach(), x.detach() / 2, atol=1e-9)
    assert any(map(is_alive, helpers_of(own_server)))


def test_the_solves_of_a_differentiated_loop_share_one_claim(start_server):
    a = poisson(60, 60) + sp.eye_array(3600)

    def total(u):
        for _ in range(100):
            u = remote.sparse.solve(a, u)
        return u.sum()

    with start_server("--memory-limit", "200MiB").connect() as remote:
        value, gradient = remote.value_and_grad(total)(np.ones(3600))
    assert value == pytest.approx(gradient.sum())


def test_a_loop_over_matrices_keeps_only_a_few_set_ups(start_server):
    with start_server().connect() as remote:
        for step in range(30):
            remote.sparse.solve((1 + step) * poisson(15, 15), np.ones(225))
        assert 0 < remote.info().cache_entries <= 8


def test_a_replay_gives_the_same_bits(own_server, no_checkpoints):
    with own_server.connect() as remote:
        block, plate, b = remote.put((poisson(26, 26, 26), saddle_point(30), np.cos(np.arange(26**3))))
        results = [
            linalg.spsolve(block, b),
            linalg.spsolve(plate, b[:1200]),
            linalg.lsqr(plate[:, :500], b[:1200])[0],
            linalg.eigsh(plate[:900, :900], 4, which="SA")[1],
            linalg.svds(plate, 3)[0],
        ]
        first = remote.get([x + 0 for x in results])
        own_server.restart()
        for again, expected in zip(remote.get([x * 1 for x in results]), first, strict=True):
            assert np.array_equal(again, expected)
