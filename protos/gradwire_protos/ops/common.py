"""Checks and arithmetic that the shape rules share."""

from collections.abc import Sequence
from functools import reduce
from itertools import zip_longest
from math import prod

from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.dtypes import Category, DType, Number
from gradwire_protos.ir.spec import Layout, Shape, Spec


def require(condition: object, message: str) -> None:
    if not condition:
        raise InvalidArgument(message)


def require_sparse(spec: Spec, name: str) -> None:
    require(spec.is_sparse, f"{name} must be sparse; to_sparse converts it")


def require_dense(spec: Spec, name: str) -> None:
    require(not spec.is_sparse, f"{name} must be dense; to_dense converts it")


def require_real(spec: Spec, name: str = "x") -> None:
    require(not spec.dtype.is_complex, f"{name} must be real, since complex numbers have no order")


def require_real_floating(spec: Spec, name: str = "x") -> None:
    require(spec.dtype.category is Category.FLOAT, f"{name} must be real and floating")


def require_seed(seed: Spec) -> None:
    require(seed.dtype in (dtypes.INT32, dtypes.INT64) and not seed.shape, "seed must be one int32 or int64")


def require_index(spec: Spec, name: str = "index") -> None:
    require(spec.dtype in dtypes.INDEX_TYPES, f"{name} must be int32 or int64, or uint32 or uint64")


def require_factor(number: Number, name: str, dtype: DType) -> None:
    """A factor takes no part in promotion, so the result's type must be able to hold it."""
    fits = dtypes.of_number(number).category <= max(dtype.category, Category.INTEGER)
    require(fits or number in (0, 1), f"{name} is {number}, which a result of {dtype} cannot hold")


def require_fill(value: Number, dtype: DType) -> None:
    """As `require_factor`, but a whole float will do for an integer."""
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**63
    require_factor(int(value.real) if is_whole else value, "value", dtype)


def common_type(*specs: Spec) -> DType:
    """As `torch.result_type`: tensors with dims outrank 0-d tensors, which outrank numbers."""
    tiers: tuple[list[DType], ...] = ([], [], [])
    for spec in specs:
        if spec.layout is Layout.SCALAR:
            weak = {dtypes.FLOAT64: dtypes.DEFAULT_FLOAT, dtypes.COMPLEX128: dtypes.DEFAULT_COMPLEX}
            tiers[0].append(weak.get(spec.dtype, spec.dtype))
        else:
            tiers[2 if spec.shape else 1].append(spec.dtype)
    promoted = [reduce(dtypes.promote, tier) for tier in tiers if tier]
    return reduce(lambda weak, strong: dtypes.outrank(strong, weak), promoted)


def arithmetic_type(*specs: Spec) -> DType:
    return dtypes.widened(common_type(*specs))


def single_or_wider(dtype: DType) -> DType:
    """The type of a sum or a moment that an op keeps for its gradient."""
    return dtypes.promote(dtype, dtypes.FLOAT32)


def broadcast(*shapes: Shape) -> Shape:
    result = []
    for lengths in zip_longest(*map(reversed, shapes), fillvalue=1):
        longer = set(lengths) - {1}
        if len(longer) > 1:
            raise InvalidArgument(f"shapes {' and '.join(map(str, shapes))} do not broadcast")
        result.append(longer.pop() if longer else 1)
    return tuple(reversed(result))


def wrap_dim(dim: int, ndim: int, name: str = "dim") -> int:
    """The dim counted from the front. As in torch, a 0-d tensor answers to 0 and -1."""
    rank = max(ndim, 1)
    if not -rank <= dim < rank:
        raise InvalidArgument(f"{name} is {dim}; expected {-rank} to {rank - 1}")
    return dim % rank


def wrap_dims(dims: Sequence[int], ndim: int, name: str = "dim") -> tuple[int, ...]:
    wrapped = tuple([wrap_dim(dim, ndim, name) for dim in dims])
    if len(set(wrapped)) != len(wrapped):
        raise InvalidArgument(f"{name} {list(dims)} names a dim twice")
    return wrapped


def reduced_dims(dims: Sequence[int], ndim: int) -> tuple[int, ...]:
    """The dims that a reduction covers, in order. None listed means all."""
    wrapped = wrap_dims(dims, ndim)
    return tuple(sorted(wrapped)) if wrapped and ndim else tuple(range(ndim))


def reduced_shape(x: Spec, dim: Shape, keepdim: bool) -> Shape:
    dims = reduced_dims(dim, x.ndim)
    return tuple(1 if d in dims else length for d, length in enumerate(x.shape) if keepdim or d not in dims)


def entries_with(spec: Spec, sparse_dim: int) -> int | None:
    """A bound on the entries of a sparse tensor once it has this many sparse dims."""
    if spec.nnz is None:
        return None
    return min(spec.nnz * prod(spec.shape[spec.sparse_dim : sparse_dim]), prod(spec.shape[:sparse_dim]))
