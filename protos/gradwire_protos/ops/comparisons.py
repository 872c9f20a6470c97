"""Making masks, combining them, and choosing by them."""

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.spec import Spec
from gradwire_protos.ops.common import (
    arithmetic_type,
    broadcast,
    common_type,
    require,
    require_real,
)
from gradwire_protos.ops.registry import keeping_zero, pointwise


@keeping_zero("isnan")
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
