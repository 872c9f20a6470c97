"""How the server holds up with more clients and larger tensors, and what the light client weighs."""

import multiprocessing
import operator
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import scipy.fft
import scipy.sparse
import torch

import gradwire
from benchmarks.kernels import random_coo, with_gaps
from benchmarks.timing import interleave
from tests.support.servers import ROOT, Server, peak_resident_bytes

_LOAD_SECONDS = 3.0


def _count_calls(address: str, clients: int, start: float) -> int:
    x = np.ones(1024, np.float32)

    def load(_: int) -> int:
        with gradwire.connect(address) as remote:
            time.sleep(max(start - time.time(), 0))
            calls = 0
            while time.time() < start + _LOAD_SECONDS:
                remote.fft.rfft(x)
                calls += 1
            return calls

    with ThreadPoolExecutor(clients) as pool:
        return sum(pool.map(load, range(clients)))


def print_throughput(address: str) -> None:
    print("\n| Clients, each with its own connection | rfft calls of 4 KiB per second |\n|---|---|")
    most = min(os.cpu_count() or 1, 8)
    with ProcessPoolExecutor(most, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(_count_calls, [address] * most, [1] * most, [time.time()] * most))
        for clients in (1, 8, 64):
            processes, start = min(clients, most), time.time() + 1
            shares = [len(share) for share in np.array_split(range(clients), processes)]
            calls = sum(pool.map(_count_calls, [address] * processes, shares, [start] * processes))
            print(f"| {clients} | {calls / _LOAD_SECONDS:.0f} |", flush=True)


def _with_backward(op: Callable[..., Any], *operands: torch.Tensor) -> Callable[[], Any]:
    def step() -> Any:
        variables = [x.detach().requires_grad_() for x in operands]
        result = op(*variables)
        return torch.autograd.grad(result, variables, result.detach())

    return step


class _Job(NamedTuple):
    """Our forward and backward pass, and the forward pass of a local library on the same operands."""

    ours: Callable[[], Any]
    local: Callable[[], Any]


def _in_scipy(x: torch.Tensor) -> Any:
    return scipy.sparse.csr_array((x.values().numpy(), tuple(x.indices().int().numpy())), shape=x.shape)


def _rfft(remote: gradwire.Client, scale: int) -> _Job:
    x = torch.randn(4096 * scale, 1024)
    return _Job(_with_backward(remote.fft.rfft, x), partial(scipy.fft.rfft, x.numpy()))


def _mm(remote: gradwire.Client, scale: int) -> _Job:
    a, b = random_coo(20_000 * scale, 200_000 * scale).coalesce(), torch.randn(20_000 * scale, 64)
    return _Job(_with_backward(remote.sparse.mm, a, b), partial(operator.matmul, _in_scipy(a), b.numpy()))


def _nanmedian(remote: gradwire.Client, scale: int) -> _Job:
    x = torch.from_numpy(with_gaps(16, 512 * scale, 512))
    return _Job(_with_backward(partial(remote.nanmedian, dim=0), x), partial(torch.nanmedian, x, 0))


def _add(remote: gradwire.Client, scale: int) -> _Job:
    x, y = (random_coo(100_000 * scale, 10**6 * scale).coalesce() for _ in range(2))
    return _Job(_with_backward(remote.add, x, y), partial(operator.add, _in_scipy(x), _in_scipy(y)))


_JOBS = {
    "rfft, 16 MiB": _rfft,
    "sparse.mm, 200,000 entries": _mm,
    "nanmedian, 16 x 512 x 512": _nanmedian,
    "add, 10^6 entries": _add,
}


def print_growth(device: str) -> None:
    """The local library shows how much of the growth is the machine's: larger operands no longer fit in its caches."""
    print(
        "\n| Forward and backward | ms | at ten times the size | Local forward op at ten times "
        "| Server's peak above idle, MB | at ten times |\n|---|---|---|---|---|---|"
    )
    for name, make in _JOBS.items():
        with Server("--device", device) as server, server.connect() as remote:
            idle, peaks, steps = server.resident_bytes(), [], {}
            for scale in (1, 10):
                job = make(remote, scale)
                job.ours()
                peaks.append(peak_resident_bytes(server.process.pid) - idle)
                steps |= {f"ours at {scale}": job.ours, f"local at {scale}": job.local}
            small, local_small, large, local_large = (times.median for times in interleave(steps, 3).values())
        print(
            f"| {name} | {1e3 * small:.0f} | {large / small:.1f}x | {local_large / local_small:.1f}x "
            f"| {peaks[0] / 1e6:.0f} | {peaks[1] / peaks[0]:.1f}x |",
            flush=True,
        )


def print_light_client() -> None:
    timed = "import time; began = time.perf_counter(); import gradwire; print(time.perf_counter() - began)"
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--target", folder, ROOT], check=True)
        size = sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())
        runs = [subprocess.check_output([sys.executable, "-S", "-c", timed], cwd=folder) for _ in range(9)]
    print(f"\nThe light client takes {size / 1e6:.0f} MB installed, and {median(map(float, runs)):.2f} s to import.")
