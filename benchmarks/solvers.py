"""The sparse solvers beside local libraries, with the wire. Each call gets a new matrix, so no set-up is reused."""

import multiprocessing
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import psutil
import scipy.sparse
import scipy.sparse.linalg
import torch

import gradwire
from benchmarks.timing import Row, Times, interleave, is_installed
from tests.solvers.problems import poisson, relative_residual, scattered
from tests.support.servers import Server

RTOL = 1e-8
_ROUNDS = 3
# A peer that cannot finish is stopped after this many times our own time.
_PATIENCE = 10
_scales = (1 + step / 1024 for step in count())


def _anew(run: Callable[..., Any], a: Any, *others: Any) -> Callable[[], Any]:
    return lambda: run(scipy.sparse.csr_array((a.data * next(_scales), a.indices, a.indptr), a.shape), *others)


def _checked(solve: Callable[..., Any]) -> Callable[..., None]:
    """`solve` gives x, and the gradients of its sum of squares for b and for the values of a."""

    def run(a: Any, b: Any) -> None:
        x, for_b, for_values = solve(a, b)
        assert max(relative_residual(a, x, b), relative_residual(a.T, for_b, 2 * x)) <= 2 * RTOL
        np.testing.assert_allclose(for_values[0], -for_b[0] * x[0], rtol=1e-6)

    return run


def _ours(remote: gradwire.Client, a: Any, b: Any) -> Any:
    values, right = torch.from_numpy(a.data).requires_grad_(), torch.from_numpy(b).requires_grad_()
    x = remote.sparse.solve(gradwire.Csr(a.indptr, a.indices, values, a.shape), right, rtol=RTOL)
    return x.detach().numpy(), *[each.numpy() for each in torch.autograd.grad(x.square().sum(), (right, values))]


def _with_gradient(a: Any, x: Any, adjoint: Callable[[Any], Any]) -> Any:
    for_b = adjoint(2 * x)
    return x, for_b, -np.repeat(for_b, np.diff(a.indptr)) * x[a.indices]


def _splu(a: Any, b: Any) -> Any:
    factors = scipy.sparse.linalg.splu(a.tocsc())
    return _with_gradient(a, factors.solve(b), partial(factors.solve, trans="T"))


def _pyamg(method: str, a: Any, b: Any) -> Any:
    import pyamg

    solve = partial(getattr(pyamg, method)(a).solve, tol=RTOL, accel="cg")
    return _with_gradient(a, solve(b), solve)


def _torch_sla(a: Any, b: Any) -> Any:
    import torch_sla

    values, right = torch.from_numpy(a.data).requires_grad_(), torch.from_numpy(b).requires_grad_()
    x = torch_sla.spsolve(values, *[torch.from_numpy(index).long() for index in a.tocoo().coords], a.shape, right)
    return x.detach().numpy(), *[each.numpy() for each in torch.autograd.grad(x.square().sum(), (right, values))]


def _torch_sla_within(seconds: float, a: Any, b: Any) -> tuple[float, bool]:
    """Its time, and whether it finished. It factorises, which cannot be interrupted."""
    process = multiprocessing.get_context("spawn").Process(target=_torch_sla, args=(a, b))
    process.start()
    began = time.perf_counter()
    process.join(seconds)
    taken, has_finished = time.perf_counter() - began, process.exitcode == 0
    process.kill()
    return taken, has_finished


def systems(remote: gradwire.Client, device: str, rounds: int) -> Iterator[Row]:
    has_sla = is_installed("torch_sla")
    multigrids = {
        "PyAMG, smoothed aggregation": (partial(_pyamg, "smoothed_aggregation_solver"), 1),
        "PyAMG, Ruge-Stuben": (partial(_pyamg, "ruge_stuben_solver"), None),
    }
    direct = {"SciPy's splu": (_splu, 2), **({"torch-sla": (_torch_sla, 1)} if has_sla else {})}
    small = {"SciPy's splu": (_splu, None)}
    for sides, peers in (((100, 100), small), ((700, 700), direct | multigrids), ((100, 100, 100), multigrids)):
        a, work = poisson(*sides), f"solve and gradient, {' x '.join(map(str, sides))} grid"
        b = np.random.default_rng(0).random(a.shape[0])
        solvers = {"ours": partial(_ours, remote)} | {name: solve for name, (solve, _) in peers.items()}
        times = interleave(
            {name: _anew(_checked(solve), a, b) for name, solve in solvers.items()}, min(rounds, _ROUNDS)
        )
        for name, (_, target) in peers.items():
            yield Row(work, name, times["ours"], times[name], target)
        if has_sla and len(sides) == 3:
            seconds, has_finished = _torch_sla_within(_PATIENCE * times["ours"].median, a, b)
            yield Row(
                work, "torch-sla" + ", stopped unfinished" * (not has_finished), times["ours"], Times(seconds, 0), 1
            )


def _spectral_jobs() -> Iterator[tuple[str, Any, Callable[..., Any], Callable[..., Any]]]:
    """Both functions give the values, ascending, as the first of their results."""
    eigsh, svds = scipy.sparse.linalg.eigsh, scipy.sparse.linalg.svds
    yield (
        "eigsh, 10 lowest of a 300 x 300 grid",
        poisson(300, 300),
        lambda remote, a: remote.sparse.eigsh(a, 10, which="SA"),
        lambda a: eigsh(a, 10, sigma=0),
    )
    links = abs(scattered(100_000, 100_000, 5e-5))
    yield (
        "eigsh, 10 largest of a graph of 10^6 entries",
        scipy.sparse.csr_array(links + links.T),
        lambda remote, a: remote.sparse.eigsh(a, 10),
        lambda a: eigsh(a, 10, which="LA"),
    )
    yield (
        "svds, 30 of 20,000 x 5,000 with 5 x 10^6 entries",
        abs(scattered(20_000, 5000, 0.05)),
        lambda remote, a: [remote.sparse.svds(a, 30)[1][::-1]],
        lambda a: [svds(a, 30)[1]],
    )


def spectra(address: str, rounds: int) -> Iterator[Row]:
    for work, a, ours, theirs in _spectral_jobs():
        with gradwire.connect(address, recover=False) as remote:
            # The call's own round trips. An upload as large as these first asks whether the server has room.
            held = remote.put(a)
            remote.sync()
            before = remote.stats().round_trips
            np.testing.assert_allclose(remote.get(ours(remote, held)[0]), theirs(a)[0], rtol=1e-8)
            trips = remote.stats().round_trips - before
            times = interleave(
                {"ours": _anew(partial(ours, remote), a), "theirs": _anew(theirs, a)}, min(rounds, _ROUNDS)
            )
        yield Row(f"{work}, in {trips} round trip{'s' * (trips > 1)}", "local SciPy", **times, target=1)


def _seconds_and_peak(server: Server, step: Callable[[], Any]) -> tuple[float, int]:
    """The peak is sampled, since it is that of the server and its helper together."""
    process, peak, is_done = psutil.Process(server.process.pid), 0, threading.Event()
    family = [process, *process.children()]
    idle = sum(each.memory_info().rss for each in family)

    def sample() -> None:
        nonlocal peak
        while not is_done.wait(0.01):
            peak = max(peak, sum(each.memory_info().rss for each in family if each.is_running()))

    (sampler := threading.Thread(target=sample)).start()
    began = time.perf_counter()
    step()
    seconds = time.perf_counter() - began
    is_done.set()
    sampler.join()
    return seconds, peak - idle


def print_growth(device: str) -> None:
    def system(remote: gradwire.Client, *sides: int) -> Callable[[], Any]:
        return _anew(
            _checked(partial(_ours, remote)), a := poisson(*sides), np.random.default_rng(0).random(a.shape[0])
        )

    def modes(remote: gradwire.Client, side: int) -> Callable[[], Any]:
        return _anew(lambda a: remote.sparse.eigsh(a, 10, which="SA"), poisson(side, side))

    def components(remote: gradwire.Client, rows: int) -> Callable[[], Any]:
        return _anew(lambda a: remote.sparse.svds(a, 30), abs(scattered(rows, 5000, 0.05)))

    jobs: dict[str, tuple[Callable[..., Any], tuple[int, ...], tuple[int, ...]]] = {
        "solve and gradient, 700 x 700": (system, (700, 700), (2214, 2214)),
        "solve and gradient, 100 x 100 x 100": (system, (100,) * 3, (215,) * 3),
        "eigsh, 10 lowest of 300 x 300": (modes, (300,), (949,)),
        "svds, 30 of 20,000 x 5,000": (components, (20_000,), (200_000,)),
    }
    print("\n| Work | s | At ten times | Peak above idle, MB | At ten times |\n|---|---|---|---|---|")
    for name, (make, *sizes) in jobs.items():
        found = []
        for size in sizes:
            with Server("--device", device) as server, server.connect(timeout=1200) as remote:
                system(remote, 50, 50)()
                found.append(_seconds_and_peak(server, make(remote, *size)))
        (seconds, peak), (longer, higher) = found
        print(
            f"| {name} | {seconds:.2g} | {longer / seconds:.1f}x | {peak / 1e6:.0f} | {higher / peak:.1f}x |",
            flush=True,
        )
