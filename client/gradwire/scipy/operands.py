"""How the filters read their arrays, and give their results a type."""

from typing import Any

import numpy as np

from gradwire.frontends.numpy import matrices
from gradwire.frontends.numpy.core.options import refusal
from gradwire.frontends.numpy.core.primitives import ArrayLike, apply, cast, graph_of, lift
from gradwire.graph.symbolic import Symbolic
from gradwire.local.array_likes import as_array
from gradwire.scipy.fallback import is_on_server
from gradwire_protos.ir import dtypes


def dense(x: ArrayLike, *beside: Any) -> Symbolic:
    """An ordinary array on the server, where it or one of the other arguments lives."""
    found = lift(graph_of((x, *beside)), x if is_on_server(x) else as_array(x))
    if found._spec.is_sparse:
        raise refusal("a filter of a sparse Array, whose toarray() is dense,")
    plain: Symbolic = matrices.plain(found)
    return plain


def as_given(x: ArrayLike, *beside: Any) -> Any:
    """As `dense`, but a local array stays local, so that its values can be looked at."""
    return dense(x, *beside) if is_on_server(x) else as_array(x)


def require_local(**arguments: Any) -> None:
    """For the arguments that decide which ops are recorded."""
    for name, value in arguments.items():
        if is_on_server(value):
            raise refusal(f"a filter whose {name} is on the server")


def truncated(x: Symbolic, dtype: np.dtype[Any]) -> Symbolic:
    """C's conversion of a float on x86: towards zero, and wrapping round. A GPU would saturate a narrow type."""
    if dtype.kind in "fc" or not x._spec.dtype.is_inexact:
        return cast(x, dtype)
    if dtype == np.uint64:
        # The upper half of its range has the bits of the negative int64, and all above that gives 0.
        x = apply("where", apply("ge", x, 2.0**63), apply("clamp_max", apply("sub", x, 2.0**64), 0), x)
    elif np.can_cast(dtype, np.int32):
        # These go through int32, which has this value for all that is beyond it.
        x = apply("where", apply("lt", apply("abs", x), 2.0**31), x, -(2.0**31))
    whole = cast(x, dtypes.INT64)
    # SciPy's bool is a byte.
    return cast(cast(whole, dtypes.UINT8) if dtype.kind == "b" else whole, dtype)
