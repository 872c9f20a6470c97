"""The running median."""

from typing import Any

from gradwire.api.ops.base import (
    Dims,
    OpGroup,
    T,
    Tensor,
    dims_argument,
    integers_argument,
    operand_spec,
    refusal,
    type_argument,
)
from gradwire_protos.ir.spec import Shape
from gradwire_protos.ops.filters import Middle

_OP = "nanmedian_filter"
_MODE_ALIASES = {"grid-mirror": "reflect", "grid-constant": "constant", "grid-wrap": "wrap"}


def _for_every_dim(x: Tensor, name: str, given: Dims, dims: Shape, default: int) -> list[int]:
    """From one number for all of `dims`, or one for each."""
    listed = integers_argument(_OP, x, name, given)
    if not hasattr(given, "__len__") or getattr(given, "ndim", 1) == 0:
        listed *= len(dims)
    if len(listed) != len(dims):
        raise refusal(_OP, x, f"{name} has {len(listed)} entries for {len(dims)} dims; dim says which are filtered")
    by_dim = dict(zip(dims, listed, strict=True))
    return [by_dim.get(dim, default) for dim in range(operand_spec(_OP, x).ndim)]


class FilterOps(OpGroup):
    def nanmedian_filter(
        self,
        x: T,
        size: Dims,
        dim: Dims | None = None,
        *,
        mode: str = "reflect",
        cval: float = 0.0,
        origin: Dims = 0,
        middle: Middle = "avg",
        dtype: Any = None,
        axis: Dims | None = None,
    ) -> T:
        """The `nanmedian` of a window around each value, along `dim` or along every dim.

        `size`, `origin`, `mode` and `cval` are those of `scipy.ndimage`. With `mode="constant"`, a `cval` of NaN
        shortens the windows at the edges. An even count gives the mean of the two middle values, or the one that
        `middle` names. For integers, a floating `dtype` keeps the fraction of that mean.
        """
        if dim is not None and axis is not None:
            raise refusal(_OP, x, "both dim and axis are given")
        dim = dim if axis is None else axis
        dims = tuple(range(operand_spec(_OP, x).ndim)) if dim is None else dims_argument(_OP, x, dim)
        return self._apply(
            _OP,
            x,
            size=_for_every_dim(x, "size", size, dims, 1),
            origin=_for_every_dim(x, "origin", origin, dims, 0),
            mode=_MODE_ALIASES.get(mode, mode) if isinstance(mode, str) else mode,
            cval=cval,
            middle=middle,
            dtype=None if dtype is None else type_argument(_OP, x, dtype),
        )
