"""One pass of a linear filter in float64, as SciPy makes it for every type."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gradwire.frontends.numpy.core.primitives import apply, cast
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
