"""How the server holds up with more clients and larger tensors, and what the light client weighs."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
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


_WORKS: dict[str, Callable[[gradwire.Client, int], Callable[[], Any]]] = {
    "rfft, 16 MiB": lambda remote, k: _with_backward(remote.fft.rfft, torch.randn(4096 * k, 1024)),
    "sparse.mm, 200,000 entries": lambda remote, k: _with_backward(
        remote.sparse.mm, random_coo(20_000 * k, 200_000 * k).coalesce(), torch.randn(20_000 * k, 64)
    ),
    "nanmedian, 16 x 512 x 512": lambda remote, k: _with_backward(
        lambda x: remote.nanmedian(x, 0), torch.from_numpy(with_gaps(16, 512 * k, 512))
    ),
    "add, 10^6 entries": lambda remote, k: _with_backward(
        remote.add, *(random_coo(100_000 * k, 10**6 * k).coalesce() for _ in range(2))
    ),
}


def print_growth(device: str) -> None:
    print("\n| Forward and backward | ms | at ten times the size | Server's peak above idle, MB | at ten times |")
    print("|---|---|---|---|---|")
    for name, make in _WORKS.items():
        with Server("--device", device) as server, server.connect() as remote:
            idle, peaks, steps = server.resident_bytes(), [], {}
            for scale in (1, 10):
                steps[str(scale)] = make(remote, scale)
                steps[str(scale)]()
                peaks.append(peak_resident_bytes(server.process.pid) - idle)
            small, large = (times.median for times in interleave(steps, 3).values())
        print(
            f"| {name} | {1e3 * small:.0f} | {large / small:.1f}x | {peaks[0] / 1e6:.0f} | {peaks[1] / peaks[0]:.1f}x |"
        )


def print_light_client() -> None:
    timed = "import time; began = time.perf_counter(); import gradwire; print(time.perf_counter() - began)"
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--target", folder, ROOT], check=True)
        size = sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())
        runs = [subprocess.check_output([sys.executable, "-S", "-c", timed], cwd=folder) for _ in range(9)]
    print(f"\nThe light client takes {size / 1e6:.0f} MB installed, and {median(map(float, runs)):.2f} s to import.")
