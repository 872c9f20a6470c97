"""What lies beyond the edges of an array."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gradwire.frontends.numpy.core.primitives import apply, cast
from gradwire.frontends.numpy.core.uint64 import summable
from gradwire.frontends.numpy.windows.correlation import pad_pairs
from gradwire.graph.symbolic import Symbolic
from gradwire.scipy.ndimage.arguments import BadFilter, overhangs
from gradwire.scipy.operands import require_local

_ALIASES = {"grid-mirror": "reflect", "grid-wrap": "wrap", "grid-constant": "constant"}
# The op uses torch's names, whose "reflect" does not repeat the edge.
_OP_MODES = {"reflect": "symmetric", "mirror": "reflect", "nearest": "replicate", "wrap": "circular"}


def read_mode(mode: Any) -> str:
    names = [*_OP_MODES, "constant", *_ALIASES]
    if not isinstance(mode, str) or mode not in names:
        raise BadFilter(f"mode {mode!r} is not supported here; expected one of {', '.join(map(repr, names))}")
    return _ALIASES.get(mode, mode)


def read_cval(cval: Any) -> float:
    require_local(cval=cval)
    if np.iscomplexobj(cval):
        raise BadFilter(f"cval is {cval}; expected a real number, since the input is real")
    return float(cval)


def extended(x: Symbolic, widths: Sequence[tuple[int, int]], mode: str, fill: Any) -> Symbolic:
    """`fill` is the value for mode "constant", which the type of `x` must be able to hold."""
    mode = read_mode(mode)
    if not any(map(any, widths)):
        return x
    if mode != "constant":
        return apply("pad_edges", x, pad=pad_pairs(widths), mode=_OP_MODES[mode])
    if isinstance(fill, int) and fill >= 2**63:
        # An attribute holds no such integer, but int64 has one of the same bits.
        return cast(extended(summable(x), widths, mode, fill - 2**64), x._spec.dtype)
    return apply("pad", x, pad=pad_pairs(widths), value=fill)


def extended_along(x: Symbolic, axis: int, size: int, origin: int, mode: str, fill: Any) -> Symbolic:
    """With room for a window of this size at each element."""
    return extended(x, [overhangs(size, origin) if dim == axis else (0, 0) for dim in range(x.ndim)], mode, fill)
