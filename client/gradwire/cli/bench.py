"""`gradwire bench`: times each op family here and on the server."""

import importlib.util
import time
from collections.abc import Callable, Iterator
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from gradwire import Client, Csr, LimitExceeded
from gradwire_protos.ir.indices import Array

_REPEATS = 3
_LINK_BYTES = 8 << 20
# Timings are noisy, so a smaller gain is not worth acting on.
_CLEAR_GAIN = 1.2


class _Case(NamedTuple):
    name: str
    here: Callable[[], Any]
    there: Callable[..., Any]
    operands: tuple[Any, ...]


def _seconds(*functions: Callable[[], Any], repeats: int = _REPEATS) -> list[float]:
    """Medians of interleaved runs, after one to warm up."""
    times: list[list[float]] = [[] for _ in functions]
    for _ in range(repeats + 1):
        for function, taken in zip(functions, times, strict=True):
            began = time.perf_counter()
            function()
            taken.append(time.perf_counter() - began)
    return [median(taken[1:]) for taken in times]


def _local_product(matrix: Csr, x: Array) -> Callable[[], Any]:
    if importlib.util.find_spec("scipy"):
        import scipy.sparse

        local = scipy.sparse.csr_array((matrix.values, matrix.col, matrix.crow), shape=(len(x), len(x)))
        return lambda: local @ x
    return lambda: np.add.reduceat(matrix.values[:, None] * x[matrix.col], matrix.crow[:-1])


def _cases(remote: Client, rows: int) -> Iterator[_Case]:
    random = np.random.default_rng(0)
    x = random.standard_normal((rows, 64), np.float32)
    columns = random.integers(0, rows, 10 * rows)
    matrix = Csr(np.arange(rows + 1) * 10, columns, np.ones(len(columns), np.float32), (rows, rows))
    frames = np.where(x > 1.3, np.nan, x).reshape(16, -1)
    yield _Case(f"abs, {rows} x 64", lambda: np.abs(x), remote.abs, (x,))
    yield _Case(f"sparse.mm, {rows} rows x 64", _local_product(matrix, x), remote.sparse.mm, (matrix, x))
    yield _Case(f"rfft2, {rows} x 64", lambda: np.fft.rfft2(x), remote.fft.rfft2, (x,))
    yield _Case(
        f"nanmedian, 16 x {4 * rows}", lambda: np.nanmedian(frames, 0), lambda x: remote.nanmedian(x, 0), (frames,)
    )


def _row(remote: Client, case: _Case) -> str:
    pins = [remote.pin(operand) for operand in case.operands]
    fused = remote.fuse(lambda: remote.sum(case.there(*pins)))
    here, sent, pinned, kept = _seconds(case.here, lambda: case.there(*case.operands), lambda: case.there(*pins), fused)
    ways = (("yes", sent), ("with pins", pinned), ("within fuse", kept))
    verdict = next((way for way, seconds in ways if seconds * _CLEAR_GAIN < here), "no")
    return (
        f"{case.name:28}" + "".join(f"{1e3 * seconds:10.2f}" for seconds in (here, sent, pinned, kept)) + f"  {verdict}"
    )


def run(remote: Client) -> int:
    info = remote.info()
    print(f"Server: {info.device} ({info.device_name})")
    small, large = np.zeros(1, np.float32), np.zeros(min(_LINK_BYTES, info.memory_limit // 16) // 4, np.float32)
    (round_trip,) = _seconds(lambda: remote.neg(small), repeats=20)
    (echo,) = _seconds(lambda: remote.neg(large))
    print(f"Link:   {1e3 * round_trip:.2f} ms for the smallest call, {2 * large.nbytes / echo / 1e6:.0f} MB/s\n")
    print(f"{'forward, in ms':28}{'here':>10}{'sent':>10}{'pinned':>10}{'fused':>10}  worth offloading")
    for rows in (256, 32_768):
        for case in _cases(remote, rows):
            try:
                print(_row(remote, case), flush=True)
            except LimitExceeded:
                print(f"{case.name:28}  too large for this server")
    print("\nhere: NumPy or SciPy. sent: operands and result cross the link. pinned: only the result does.")
    print("fused: neither does, as for an op in the middle of a fused function.")
    return 0
