"""The frame of one pass of a linear filter, and the sums and extremes of windows along an axis."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gradwire.frontends.numpy.core.primitives import apply, cast
from gradwire.frontends.numpy.windows.correlation import window_along
from gradwire.graph.symbolic import Symbolic
from gradwire.scipy.ndimage.edges import read_cval
from gradwire.scipy.operands import require_local, truncated
from gradwire_protos.ir import dtypes


def real_parts(x: Symbolic, cval: Any) -> list[tuple[Symbolic, float]]:
    """As float64, in which SciPy adds whatever the type. A complex array has two, each with its part of `cval`."""
    if not x._spec.dtype.is_complex:
        return [(cast(x, dtypes.FLOAT64), read_cval(cval))]
    require_local(cval=cval)
    return [(cast(apply(part, x), dtypes.FLOAT64), getattr(complex(cval), part)) for part in ("real", "imag")]


def joined(parts: list[Symbolic], dtype: np.dtype[Any]) -> Symbolic:
    return truncated(apply("complex", *parts) if len(parts) > 1 else parts[0], dtype)


def in_doubles(function: Callable[[Symbolic, float], Symbolic], x: Symbolic, cval: Any, dtype: Any) -> Symbolic:
    """One pass of a filter with real weights. `function` takes a float64 array and its `cval`."""
    if 0 in x.shape:
        return cast(x, dtype)
    return joined([function(*part) for part in real_parts(x, cval)], dtype)


def reduce_windows(op: str, x: Symbolic, axis: int, size: int) -> Symbolic:
    """Combines each `size` neighbours by an associative op, in a number of passes that is the logarithm of `size`.

    Runs of 1, 2, 4, ... elements are each made of two shorter ones, and a window is a run for each bit of its size.
    Unlike a running sum, this carries neither a NaN nor a large value's rounding into other windows.
    """
    count = x.shape[axis] - size + 1
    runs, total = x, None
    for span in (1 << bit for bit in range(size.bit_length())):
        if span > 1:
            length = runs.shape[axis] - span // 2
            runs = apply(op, window_along(runs, axis, 0, length), window_along(runs, axis, span // 2, length))
        if size & span:
            run = window_along(runs, axis, size % span, count)
            total = run if total is None else apply(op, total, run)
    assert total is not None
    return total
