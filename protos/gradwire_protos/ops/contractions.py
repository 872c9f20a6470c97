"""Products of dense tensors."""

from gradwire_protos.ir.op import BILINEAR
from gradwire_protos.ir.spec import Spec
from gradwire_protos.ops import einsum as equations
from gradwire_protos.ops.common import (
    arithmetic_type,
    broadcast,
    require,
)
from gradwire_protos.ops.registry import op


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
