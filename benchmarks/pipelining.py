"""What sending without waiting gains over a long link, and how the client's costs grow with a job."""

import gc
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import psutil
import torch
from torch import nn
from torch.nn import functional

import gradwire
from benchmarks.offload import slow_link
from benchmarks.timing import Row, interleave

_ROUND_TRIP = 0.050
# The width of the model and of its inputs, the rows of a batch, and the steps of one turn.
_LOOPS = {"width 32, batches of 4 KiB": (32, 32, 500), "width 512, batches of 1 MiB": (512, 512, 150)}
_SLOWEST_RATIO = 1.15


def _loop(remote: gradwire.Client, width: int, rows: int, steps: int, *, waits: bool) -> Callable[[], list[float]]:
    """A turn ends when its last loss has come."""
    torch.manual_seed(0)
    layers = nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 10)
    model = remote.put(nn.Sequential(*layers))
    optimizer = torch.optim.Adam(model.parameters())
    batches = [(torch.randn(rows, width), torch.randint(10, (rows,))) for _ in range(10)]

    def turn() -> list[float]:
        losses = []
        for step in range(steps):
            x, y = remote.put(batches[step % len(batches)])
            optimizer.zero_grad()
            loss = functional.cross_entropy(model(x), y)
            loss.backward()
            optimizer.step()
            losses.append(loss.item() if waits else remote.get_async(loss))
        return losses if waits else [loss.result().item() for loss in losses]

    return turn


def loops(address: str, rounds: int) -> Iterator[Row]:
    with slow_link(address, _ROUND_TRIP) as far:
        for name, (width, rows, steps) in _LOOPS.items():
            with ExitStack() as stack:
                ways = {"far": (far, False), "near": (address, False), "far, waiting": (far, True)}
                turns = {
                    way: _loop(stack.enter_context(gradwire.connect(to)), width, rows, count, waits=waits)
                    for way, (to, waits) in ways.items()
                    for count in [steps // 10 if waits else steps]
                }
                losses = [turn() for turn in turns.values()]
                assert losses[0] == losses[1] and losses[2] == losses[0][: steps // 10]
                times = interleave(turns, rounds)
            for way, (_, waits) in ways.items():
                times[way].median /= steps // 10 if waits else steps
            work = f"training step at 50 ms with `get_async`, {name}"
            yield Row(work, "the same over loopback", times["far"], times["near"], 1 / _SLOWEST_RATIO)
            yield Row(work, "`loss.item()` at 50 ms", times["far"], times["far, waiting"])


def recording_beside_a_flush(address: str, rounds: int) -> Iterator[Row]:
    """The other thread's reads are so slow that one is always under way."""
    with slow_link(address, 1.0) as far, gradwire.connect(far) as busy, gradwire.connect(address) as idle:
        is_done = threading.Event()

        def keep_reading() -> None:
            while not is_done.is_set():
                float(busy.put(np.ones(1)).sum())

        def record(x: Any) -> None:
            for _ in range(100):
                x = x + 1

        (reader := threading.Thread(target=keep_reading)).start()
        starts = {"ours": busy.put(np.ones(8)), "theirs": idle.put(np.ones(8))}
        times = interleave({name: partial(record, x) for name, x in starts.items()}, rounds)
        is_done.set()
        reader.join()
    yield Row("recording 100 ops while another thread waits for a flush", "the same alone", **times)


def _steps(remote: gradwire.Client, count: int) -> Any:
    total, kept = remote.put(np.zeros(())), []
    for step in range(count):
        batch = remote.put(np.full(1 << 17, 1.0))
        total += batch.sum()
        kept += [batch] * (step % 50 == 0)
    assert float(total) == count << 17
    return kept


def _values(remote: gradwire.Client, count: int) -> Any:
    x, kept = remote.put(np.ones(())), []
    for step in range(count):
        kept.append(x * step)
        remote.get_async(kept[-1])
    assert np.stack(kept).tolist() == list(range(count))
    return kept


def _large_values(remote: gradwire.Client, count: int) -> Any:
    kept = [remote.put(np.full(33 << 17, 1.0)) for _ in range(count)]
    assert float(sum(x[-1] for x in kept)) == count
    return kept


def _views(remote: gradwire.Client, count: int) -> Any:
    a = remote.put(np.zeros(16))
    for _ in range(count):
        a = a.reshape(-1)
        a += 1
        a = a.reshape(4, 4)
    assert float(a.sum()) == 16 * count
    return a


_JOBS = {
    "steps with a batch of 1 MiB, one in 50 kept": (_steps, 300),
    "kept values, each read, then stacked": (_values, 1_050),
    "kept values of 33 MiB": (_large_values, 10),
    "views of views, each written to": (_views, 1_000),
}


def _costs(address: str, job: Callable[..., Any], count: int) -> tuple[float, ...]:
    """Seconds, bytes on the wire, and at the end, bytes in temporary files and their descriptors."""
    with gradwire.connect(address) as remote:
        began = time.perf_counter()
        kept = job(remote, count)
        seconds, stats = time.perf_counter() - began, remote.stats()
        time.sleep(2)
        paths = [f"/proc/self/fd/{fd}" for fd in range(psutil.Process().num_fds() + 200)]
        files = [os.stat(path).st_size for path in paths if os.path.isfile(path) and not os.stat(path).st_nlink]
        del kept
        gc.collect()
    return seconds, stats.bytes_sent + stats.bytes_received, sum(files), len(files)


def print_growth(address: str) -> None:
    print("\n| Job | Seconds | MiB on the wire | MiB on disk | Descriptors |\n|---|---|---|---|---|")
    for name, (job, count) in _JOBS.items():
        for size in (count, 10 * count):
            seconds, moved, disk, descriptors = _costs(address, job, size)
            print(
                f"| {size:,} {name} | {seconds:.2f} | {moved / 2**20:.4g} | {disk >> 20} | {descriptors} |", flush=True
            )
