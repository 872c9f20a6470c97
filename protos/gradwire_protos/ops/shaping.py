"""The dense helpers, which let a whole step stay on the server."""

from math import prod

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.dtypes import DType, Number
from gradwire_protos.ir.op import BILINEAR, LINEAR, Entries
from gradwire_protos.ir.spec import Shape, Spec, check_shape
from gradwire_protos.ops import einsum as equations
from gradwire_protos.ops.common import (
    arithmetic_type,
    broadcast,
    common_type,
    require,
    require_fill,
    require_index,
    require_real,
    wrap_dim,
    wrap_dims,
)
from gradwire_protos.ops.elementwise import floating
from gradwire_protos.ops.registry import op, pointwise


@op("matmul", reads=BILINEAR, sparse=False, for_sparse="sparse.mm")
def matmul(a: Spec, b: Spec) -> Spec:
    require(a.ndim and b.ndim, "a and b must each have a dim")
    inner = b.shape[-2] if b.ndim > 1 else b.shape[0]
    require(a.shape[-1] == inner, f"a has {a.shape[-1]} columns but b has {inner} rows")
    shape = broadcast(a.shape[:-2], b.shape[:-2]) + a.shape[-2:-1] + (b.shape[-1:] if b.ndim > 1 else ())
    return Spec(arithmetic_type(a, b), shape)


@op("einsum", sparse=False)
def einsum(*operands: Spec, equation: str) -> Spec:
    require(len(operands) in (1, 2), f"there are {len(operands)} operands; expected one or two")
    return Spec(arithmetic_type(*operands), equations.result_shape(equation, [x.shape for x in operands]))


@op("reshape", reads=LINEAR, sparse=False)
def reshape(x: Spec, *, shape: Shape) -> Spec:
    check_shape([1 if length == -1 else length for length in shape])
    known, count = prod(length for length in shape if length != -1), prod(x.shape)
    resolved = tuple(count // known if length == -1 and known else length for length in shape)
    fits = shape.count(-1) <= 1 and -1 not in resolved and prod(resolved) == count
    require(fits, f"shape {shape} cannot hold {count} elements")
    return Spec(x.dtype, resolved)


@op("permute", reads=LINEAR, sparse=False)
def permute(x: Spec, *, dims: Shape) -> Spec:
    require(len(dims) == x.ndim, f"dims is {list(dims)}; expected each of the {x.ndim} dims once")
    return Spec(x.dtype, tuple(x.shape[d] for d in wrap_dims(dims, x.ndim, "dims")))


@op("cat", reads=LINEAR, sparse=False)
def cat(*tensors: Spec, dim: int = 0) -> Spec:
    require(tensors and all(x.ndim for x in tensors), "tensors must be one or more, each with a dim")
    d = wrap_dim(dim, tensors[0].ndim)
    others = {(x.ndim, x.shape[:d], x.shape[d + 1 :]) for x in tensors}
    require(len(others) == 1, f"tensors must have the same shape apart from dim {d}")
    _, before, after = others.pop()
    return Spec(common_type(*tensors), (*before, sum(x.shape[d] for x in tensors), *after))


@op("pad", reads=LINEAR, sparse=False)
def pad(x: Spec, *, pad: Shape, value: Number = 0) -> Spec:
    require(len(pad) % 2 == 0 and len(pad) <= 2 * x.ndim, f"pad is {list(pad)}; expected up to {x.ndim} pairs")
    require_fill(value, x.dtype)
    shape = list(x.shape)
    for d, (before, after) in enumerate(zip(pad[::2], pad[1::2], strict=True), 1):
        require(min(before, 0) + min(after, 0) + shape[-d] >= 0, f"pad {list(pad)} crops more than x has")
        shape[-d] += before + after
    return Spec(x.dtype, tuple(shape))


@op("slice", reads=LINEAR, sparse=False)
def strided_slice(x: Spec, *, starts: Shape, counts: Shape, steps: Shape) -> Spec:
    require(len(starts) == len(counts) == len(steps) == x.ndim, "each dim needs a start, a count and a step")
    for length, start, count, step in zip(x.shape, starts, counts, steps, strict=True):
        fits = count == 0 or (count > 0 and 0 <= start < length and 0 <= start + (count - 1) * step < length)
        require(step and fits, f"{count} steps of {step} from {start} do not fit a dim of length {length}")
    return Spec(x.dtype, counts)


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


pointwise("exp", "log", sparse=False)(floating)


@pointwise("gelu", sparse=False)
def gelu(x: Spec, *, approximate: str = "none") -> Spec:
    require_real(x)
    require(approximate in ("none", "tanh"), f"approximate is {approximate!r}; expected 'none' or 'tanh'")
    return floating(x)


@pointwise("leaky_relu", sparse=False)
def leaky_relu(x: Spec, *, negative_slope: float = 0.01) -> Spec:
    require_real(x)
    return floating(x)


@pointwise("real", reads=LINEAR, entries=Entries.KEPT)
def real(x: Spec) -> Spec:
    return x.with_dtype(dtypes.real_of(x.dtype))


@pointwise("imag", reads=LINEAR, entries=Entries.KEPT)
def imag(x: Spec) -> Spec:
    require(x.dtype.is_complex, "x must be complex")
    return real(x)


@pointwise("to", reads=LINEAR, entries=Entries.KEPT)
def to(x: Spec, *, dtype: DType) -> Spec:
    return x.with_dtype(dtype)


@pointwise("detach", differentiable=False, reads=LINEAR, entries=Entries.KEPT)
def detach(x: Spec) -> Spec:
    return x


@pointwise("isnan", entries=Entries.KEPT)
def isnan(x: Spec) -> Spec:
    return x.with_dtype(dtypes.BOOL)


@pointwise("eq", "ne", numbers=True, sparse=False)
def equality(x: Spec, y: Spec) -> Spec:
    return Spec(dtypes.BOOL, broadcast(x.shape, y.shape))


@pointwise("lt", "le", "gt", "ge", numbers=True, sparse=False)
def ordering(x: Spec, y: Spec) -> Spec:
    require_real(x)
    require_real(y, "y")
    return equality(x, y)


@pointwise("bitwise_and", "bitwise_or", numbers=True, sparse=False)
def bitwise(x: Spec, y: Spec) -> Spec:
    require(not (x.dtype.is_inexact or y.dtype.is_inexact), "the operands must be bool or integer")
    return Spec(arithmetic_type(x, y), broadcast(x.shape, y.shape))


@pointwise("bitwise_not", numbers=True, sparse=False)
def bitwise_not(x: Spec) -> Spec:
    return bitwise(x, x)


@pointwise("where", reads={1: (0,), 2: (0,)}, numbers=True, sparse=False)
def where(condition: Spec, x: Spec, y: Spec) -> Spec:
    require(condition.dtype is dtypes.BOOL, "condition must be bool")
    return Spec(common_type(x, y), broadcast(condition.shape, x.shape, y.shape))
