"""Sorting and searching."""

from math import prod

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.spec import Spec
from gradwire_protos.ops.common import require, require_real, wrap_dim
from gradwire_protos.ops.registry import along_dims, op


@along_dims("sort", results=2, sparse=False)
def sort(x: Spec, *, dim: int = -1, descending: bool = False) -> tuple[Spec, Spec]:
    """The values and where they came from. The sort is stable, and NaN counts as the largest."""
    require_real(x)
    wrap_dim(dim, x.ndim)
    return x, x.with_dtype(dtypes.INT64)


@op("topk", results=2, sparse=False)
def topk(x: Spec, *, k: int, dim: int = -1, largest: bool = True) -> tuple[Spec, Spec]:
    """The first `k` of what `sort` gives, except that equal values may come in any order, as in torch."""
    require_real(x)
    d, shape = wrap_dim(dim, x.ndim), x.shape or (1,)
    require((not x.ndim) <= k <= shape[d], f"k is {k}, out of range for a dim of length {shape[d]}")
    values = Spec(x.dtype, (*shape[:d], k, *shape[d + 1 :])[: x.ndim])
    return values, values.with_dtype(dtypes.INT64)


@op("searchsorted", numbers=True, sparse=False)
def searchsorted(sequence: Spec, values: Spec, *, right: bool = False) -> Spec:
    require_real(sequence, "sequence")
    require_real(values, "values")
    fits = sequence.ndim == 1 or (sequence.ndim and sequence.shape[:-1] == values.shape[:-1])
    require(fits, "sequence must be a vector, or match values in all dims but the last")
    return Spec(dtypes.INT64, values.shape)


@op("nonzero", sparse=False)
def nonzero(x: Spec, *, count: int) -> Spec:
    """A shape cannot wait for the data, so the client reads the count first and the kernel verifies it."""
    require(0 <= count <= prod(x.shape), f"count is {count}; expected 0 to {prod(x.shape)}")
    return Spec(dtypes.INT64, (count, x.ndim))
