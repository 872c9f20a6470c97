"""Reading and writing at positions that a tensor lists. Where a position is written twice, the last value stays."""

from collections.abc import Sequence
from math import prod
from typing import Literal

from gradwire_protos.ir.dtypes import Number
from gradwire_protos.ir.spec import Shape, Spec, check_shape
from gradwire_protos.ops.common import broadcast, require, require_factor, require_index, require_real, wrap_dim
from gradwire_protos.ops.registry import op

Reduction = Literal["sum", "prod", "mean", "amax", "amin"]


def selected_shape(x: Spec, indices: Sequence[Spec]) -> Shape:
    """The indices broadcast together, and address the leading dims. Negative ones count from the end."""
    require(1 <= len(indices) <= x.ndim, f"there are {len(indices)} indices for {x.ndim} dims")
    for each in indices:
        require_index(each)
    shape = broadcast(*(each.shape for each in indices)) + x.shape[len(indices) :]
    check_shape(shape)
    return shape


def _require_held(source: Spec, x: Spec, name: str) -> None:
    require(source.dtype.category <= x.dtype.category, f"x cannot hold the type of {name}")


@op("index", sparse=False)
def index(x: Spec, *indices: Spec) -> Spec:
    return Spec(x.dtype, selected_shape(x, indices))


@op("index_put", numbers=True, sparse=False)
def index_put(x: Spec, values: Spec, *indices: Spec, accumulate: bool = False) -> Spec:
    """`values` is broadcast and cast, as in an assignment."""
    shape = selected_shape(x, indices)
    require(broadcast(values.shape, shape) == shape, f"values does not broadcast to the selected shape {shape}")
    return x


@op("index_add", reads={2: (1,), 0: (1,)}, sparse=False)
def index_add(x: Spec, index: Spec, source: Spec, *, dim: int, alpha: Number = 1) -> Spec:
    require_index(index)
    require(index.ndim <= 1, "index must be a vector")
    d = wrap_dim(dim, x.ndim)
    shape = (*x.shape[:d], prod(index.shape), *x.shape[d + 1 :])
    require((source.shape or (1,)) == shape, f"source must have shape {shape}")
    _require_held(source, x, "source")
    require_factor(alpha, "alpha", x.dtype)
    return x


@op("scatter", reads={2: (1,), 0: (1,)}, numbers=True, sparse=False)
def scatter(x: Spec, index: Spec, source: Spec, *, dim: int) -> Spec:
    """A `source` without dims serves every position."""
    require_index(index)
    d, listed, room = wrap_dim(dim, x.ndim), index.shape or (1,), x.shape or (1,)
    given = source.shape or listed
    fits = len(listed) == len(room) == len(given) and all(
        length <= given[i] and (i == d or length <= room[i]) for i, length in enumerate(listed)
    )
    require(fits, f"index must have as many dims as x and source, and be no longer than they, but for dim {d} of x")
    return x


@op("scatter_reduce", numbers=True, sparse=False)
def scatter_reduce(
    x: Spec, index: Spec, source: Spec, *, dim: int, reduce: Reduction, include_self: bool = True
) -> Spec:
    _require_held(source, x, "source")
    if reduce in ("amax", "amin"):
        require_real(x)
    return scatter(x, index, source, dim=dim)


def _indexed_dim(x: Spec, index: Spec, dim: int) -> int:
    require_index(index)
    return wrap_dim(dim, x.ndim)


@op("index_select", reads={0: (1,)}, sparse=False)
def index_select(x: Spec, index: Spec, *, dim: int) -> Spec:
    d = _indexed_dim(x, index, dim)
    require(index.ndim <= 1, "index must be a vector")
    require(x.ndim or prod(index.shape) == 1, "x has no dims, so index must have one element")
    return Spec(x.dtype, (*x.shape[:d], prod(index.shape), *x.shape[d + 1 :]) if x.ndim else ())


@op("gather", reads={0: (1,)}, sparse=False)
def gather(x: Spec, index: Spec, *, dim: int) -> Spec:
    d = _indexed_dim(x, index, dim)
    fits = max(index.ndim, 1) == max(x.ndim, 1) and all(index.shape[i] <= x.shape[i] for i in range(x.ndim) if i != d)
    require(fits, f"index must have as many dims as x, and be no longer in any but dim {d}")
    return Spec(x.dtype, index.shape)
