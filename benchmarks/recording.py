"""What the client's graph costs: tracing, recording, checkpoints and tiles."""

import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
import torch

import gradwire
from benchmarks.in_process import finished, kernel
from benchmarks.offload import slow_link
from benchmarks.timing import Row, Times, interleave
from gradwire_protos.ir.program import Apply, Program
from gradwire_protos.ops import OPS

_CHAIN_OPS = 1_000
_LINK_BYTES_PER_SECOND = 1e9 / 8
_LONG_RUN_TURNS, _LONG_TURN_SECONDS = 4, 5


def _chain(x: Any, tanh: Any) -> Any:
    for _ in range(_CHAIN_OPS // 4):
        x = tanh(x * 1.5 + x) - 0.25
    return x


def compiled_plans(remote: gradwire.Client, device: str, rounds: int) -> Iterator[Row]:
    """The server's time for each op, where the arithmetic is next to none."""
    x, nodes, last = torch.randn(8, requires_grad=True), [], 0
    # The program's inputs are x and the two numbers.
    for first in range(3, 3 + _CHAIN_OPS, 4):
        steps = ("mul", last, 1), ("add", first, last), ("tanh", first + 1), ("sub", first + 2, 2)
        nodes += [Apply(OPS[name], tuple(inputs), OPS[name].bind({})) for name, *inputs in steps]
        last = first + 3
    ours = kernel(Program(3, tuple(nodes), (last,)), (x.detach(), 1.5, 0.25), device)
    for beside, start in (("local torch", x.detach()), ("local torch, with autograd recording", x)):
        theirs = finished(partial(_chain, start.to(device), torch.tanh), torch.device(device))
        torch.testing.assert_close(ours(), [theirs()])
        yield Row(
            "a plan of 1,000 tiny ops, no wire",
            beside,
            **interleave({"ours": ours, "theirs": theirs}, rounds),
            target=1,
        )


def fused_functions(remote: gradwire.Client, device: str, rounds: int) -> Iterator[Row]:
    x = torch.randn(8)
    steps = {"ours": partial(remote.fuse(_chain), x, remote.tanh), "theirs": partial(_chain, x, torch.tanh)}
    torch.testing.assert_close(steps["ours"](), steps["theirs"]())
    yield Row("fused chain of 1,000 tiny ops", "local torch", **interleave(steps, rounds), target=1 / 12)

    a = scipy.sparse.random_array((20_000, 20_000), density=5e-4, format="csr", dtype=np.float32, rng=0) / 5
    vector = np.ones(20_000, np.float32)

    @remote.fuse
    def products(x: Any, matrix: Any = None) -> Any:
        for _ in range(100):
            x = remote.sparse.mm(a if matrix is None else matrix, x)
        return x

    steps = {"ours": partial(products, vector), "theirs": partial(products, vector, a)}
    np.testing.assert_array_equal(steps["ours"](), steps["theirs"]())
    yield Row("100 fused products with a closed-over matrix", "the matrix as an argument", **interleave(steps, rounds))


def tiles(address: str, rounds: int) -> Iterator[Row]:
    x = np.random.default_rng(0).standard_normal((1 << 16, 1 << 10), np.float32)
    with slow_link(address) as slow, gradwire.connect(slow) as remote:
        np.testing.assert_allclose(remote.fft.rfft(x)[-9:], np.fft.rfft(x[-9:]), atol=1e-3)
        ours = interleave({"ours": partial(remote.fft.rfft, x)}, min(rounds, 3))["ours"]
    one_way = Times(x.nbytes / _LINK_BYTES_PER_SECOND, 0)
    yield Row("rfft of 256 MiB over 1 Gbit/s and 10 ms", "its upload at the link's rate", ours, one_way, 1 / 1.3)


def print_recording(address: str, rounds: int) -> None:
    with gradwire.connect(address) as remote:
        x, recording, sending = remote.put(np.ones(8, np.float32)), [], []
        for _ in range(3 * rounds):
            began = time.process_time()
            x = _chain(x, np.tanh)
            recorded = time.process_time()
            remote.sync()
            recording.append(recorded - began)
            sending.append(time.process_time() - recorded)
    first, second = (1e6 * np.median(each) / _CHAIN_OPS for each in (recording, sending))
    print(f"\nAn op on an Array takes the client {first:.1f} us to record, and {second:.1f} us more to send.")


def print_checkpoints(address: str) -> None:
    """Two clients take turns of a few seconds, one with recovery and one without."""
    with slow_link(address) as slow, gradwire.connect(slow) as safe, gradwire.connect(slow, recover=False) as unsafe:
        fields = [remote.put(np.ones((2048, 2048), np.float32)) for remote in (safe, unsafe)]
        seconds: list[list[float]] = [[], []]
        for _ in range(_LONG_RUN_TURNS):
            for field, taken in zip(fields, seconds, strict=True):
                end = time.monotonic() + _LONG_TURN_SECONDS
                while (began := time.monotonic()) < end:
                    field[...] = np.tanh(np.fft.irfft2(np.fft.rfft2(field) * 0.9))
                    float(field.mean())
                    taken.append(time.monotonic() - began)
        count, ratio = safe.stats().checkpoints, np.mean(seconds[0]) / np.mean(seconds[1])
    print(f"\nOver 1 Gbit/s and 10 ms, with {count} checkpoints of 16 MiB, a step took {ratio:.3f} times as long.")
