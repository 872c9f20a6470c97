"""Products of dense tensors."""

from gradwire_protos.ir.dtypes import Number
from gradwire_protos.ir.op import BILINEAR
from gradwire_protos.ir.spec import Spec
from gradwire_protos.limits import ATTRIBUTE_BOUND
from gradwire_protos.ops import einsum as equations
from gradwire_protos.ops.common import (
    arithmetic_type,
    broadcast,
    require,
    require_factor,
)
from gradwire_protos.ops.registry import op


@op("matmul", reads=BILINEAR, sparse=False, for_sparse="sparse.mm")
def matmul(a: Spec, b: Spec) -> Spec:
    require(a.ndim and b.ndim, "a and b must each have a dim")
    inner = b.shape[-2] if b.ndim > 1 else b.shape[0]
    require(a.shape[-1] == inner, f"a has {a.shape[-1]} columns but b has {inner} rows")
    shape = broadcast(a.shape[:-2], b.shape[:-2]) + a.shape[-2:-1] + (b.shape[-1:] if b.ndim > 1 else ())
    return Spec(arithmetic_type(a, b), shape)


@op("addmm", reads=BILINEAR, sparse=False)
def addmm(a: Spec, b: Spec, *addend: Spec, alpha: Number = 1, beta: Number = 1, tf32: bool = False) -> Spec:
    """`alpha * a @ b + beta * addend`, for two matrices or two batches of them. A `beta` of 0 ignores the addend.

    With `tf32`, a GPU may round float32 factors to 11 bits.
    """
    require(
        a.ndim in (2, 3) and a.shape[:-2] == b.shape[:-2] and a.ndim == b.ndim, "a and b must be matrices of one batch"
    )
    require(
        a.dtype.is_inexact and all(x.dtype is a.dtype for x in (b, *addend)), "the operands must have one floating type"
    )
    require(len(addend) <= 1, f"there are {len(addend)} addends; expected one at most")
    for name, factor in (("alpha", alpha), ("beta", beta)):
        require_factor(factor, name, a.dtype)
        require(abs(factor.real) + abs(factor.imag) < ATTRIBUTE_BOUND, f"{name} must be finite in float32")
    product = matmul(a, b)
    fits = broadcast(product.shape, *(x.shape for x in addend)) == product.shape
    require(fits, f"the addend does not broadcast to the product's shape {product.shape}")
    return product


@op("einsum", sparse=False)
def einsum(*operands: Spec, equation: str) -> Spec:
    require(len(operands) in (1, 2), f"there are {len(operands)} operands; expected one or two")
    return Spec(arithmetic_type(*operands), equations.result_shape(equation, [x.shape for x in operands]))
