"""Ops that work value by value, on sparse or dense tensors."""

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.dtypes import DType, Number
from gradwire_protos.ir.op import BILINEAR, LINEAR, Entries
from gradwire_protos.ir.spec import Layout, Spec
from gradwire_protos.ops.common import (
    arithmetic_type,
    broadcast,
    entries_with,
    require,
    require_factor,
    require_real,
)
from gradwire_protos.ops.registry import keeping_zero, pointwise


@keeping_zero("abs")
def absolute(x: Spec) -> Spec:
    return x.with_dtype(dtypes.real_of(dtypes.widened(x.dtype)))


@keeping_zero("neg", reads=LINEAR)
def neg(x: Spec) -> Spec:
    require(x.dtype is not dtypes.BOOL, "x is bool, which has no negative; ~ inverts it")
    return x.with_dtype(dtypes.widened(x.dtype))


@keeping_zero("sqrt", "tanh")
def floating(x: Spec) -> Spec:
    return x.with_dtype(dtypes.inexact(x.dtype))


@keeping_zero("relu")
def relu(x: Spec) -> Spec:
    require_real(x)
    return x.with_dtype(dtypes.widened(x.dtype))


@keeping_zero("conj", reads=LINEAR)
def conj(x: Spec) -> Spec:
    return x.with_dtype(dtypes.widened(x.dtype))


@keeping_zero("pow")
def power(x: Spec, *, p: Number) -> Spec:
    if x.is_sparse:
        require(not p.imag and p.real > 0, f"p is {p}; expected above 0, so that unstored zeros stay zero")
    dtype = arithmetic_type(x, Spec(dtypes.of_number(p), (), Layout.SCALAR))
    require(dtype.is_inexact or p.real >= 0, f"p is {p}, but integers have no negative integer powers")
    return x.with_dtype(dtype)


def _merged(x: Spec, y: Spec, dtype: DType, *, union: bool) -> Spec:
    require(x.shape == y.shape, "x and y are both sparse, so their shapes must be equal")
    sparse_dim = max(x.sparse_dim, y.sparse_dim)
    in_x, in_y = entries_with(x, sparse_dim), entries_with(y, sparse_dim)
    nnz = None if in_x is None or in_y is None else in_x + in_y if union else min(in_x, in_y)
    return Spec(dtype, x.shape, x.layout, sparse_dim, nnz)


def _scaled(sparse: Spec, dense: Spec, dtype: DType) -> Spec:
    shape = broadcast(sparse.shape, dense.shape)
    require(shape == sparse.shape, f"the sparse operand would have to broadcast to {shape}")
    return sparse.with_dtype(dtype)


@pointwise("add", reads=LINEAR, numbers=True, widens="union")
def add(x: Spec, y: Spec, *, alpha: Number = 1, union: bool = False) -> Spec:
    dtype = arithmetic_type(x, y)
    require_factor(alpha, "alpha", dtype)
    if x.is_sparse and y.is_sparse:
        return _merged(x, y, dtype, union=True)
    return Spec(dtype, broadcast(x.shape, y.shape))


@pointwise("sub", reads=LINEAR, numbers=True, widens="union")
def sub(x: Spec, y: Spec, *, alpha: Number = 1, union: bool = False) -> Spec:
    result = add(x, y, alpha=alpha, union=union)
    require(result.dtype is not dtypes.BOOL, "x and y are both bool, which cannot be subtracted")
    return result


def _product(x: Spec, y: Spec, dtype: DType, *, union: bool) -> Spec:
    if x.is_sparse and y.is_sparse:
        return _merged(x, y, dtype, union=union)
    if x.is_sparse or y.is_sparse:
        return _scaled(x, y, dtype) if x.is_sparse else _scaled(y, x, dtype)
    return Spec(dtype, broadcast(x.shape, y.shape))


@pointwise("mul", reads=BILINEAR, numbers=True, widens="union", entries=Entries.KEPT)
def mul(x: Spec, y: Spec, *, union: bool = False) -> Spec:
    return _product(x, y, arithmetic_type(x, y), union=union)


@pointwise("div", reads={0: (1,), 1: (0, 1)}, numbers=True, widens="union", entries=Entries.KEPT)
def div(x: Spec, y: Spec, *, union: bool = False) -> Spec:
    require(x.is_sparse or not y.is_sparse, "y is sparse and x is not, so every unstored zero would divide")
    return _product(x, y, dtypes.inexact(arithmetic_type(x, y)), union=True)


@keeping_zero("real", reads=LINEAR)
def real(x: Spec) -> Spec:
    return x.with_dtype(dtypes.real_of(x.dtype))


@keeping_zero("imag", reads=LINEAR)
def imag(x: Spec) -> Spec:
    require(x.dtype.is_complex, "x must be complex")
    return real(x)


@keeping_zero("to", reads=LINEAR)
def to(x: Spec, *, dtype: DType) -> Spec:
    return x.with_dtype(dtype)


@keeping_zero("detach", differentiable=False, reads=LINEAR)
def detach(x: Spec) -> Spec:
    return x
