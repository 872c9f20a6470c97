"""Ops whose position or exponent is an operand, so that a loop which changes it stays one program.

The kernel checks that a position fits, since only it sees the number.
"""

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.op import LINEAR
from gradwire_protos.ir.spec import Layout, Shape, Spec
from gradwire_protos.ops.common import require
from gradwire_protos.ops.registry import op, pointwise
from gradwire_protos.ops.shaping import strided_slice
from gradwire_protos.ops.strides import as_strided
from gradwire_protos.ops.writing import set_slice

# For each op, the attribute that may vary, and the op that takes it as its last operands.
VARYING = {
    "slice": ("starts", "slice_at"),
    "set_slice": ("starts", "set_slice_at"),
    "as_strided": ("offset", "as_strided_at"),
    "pow": ("p", "pow_by"),
}
_INTEGER = Spec(dtypes.INT64, (), Layout.SCALAR)


def _require_positions(x: Spec, positions: tuple[Spec, ...]) -> None:
    require(x.layout is Layout.DENSE, "x must be a tensor")
    require(all(each == _INTEGER for each in positions), "a position must be an integer number")


def _lowest_starts(starts: tuple[Spec, ...], counts: Shape, steps: Shape) -> Shape:
    require(len(starts) == len(counts) == len(steps), "each dim needs a start, a count and a step")
    return tuple([max((1 - count) * step, 0) for count, step in zip(counts, steps, strict=True)])


@op("slice_at", reads=LINEAR, numbers=True, sparse=False)
def slice_at(x: Spec, *starts: Spec, counts: Shape, steps: Shape) -> Spec:
    _require_positions(x, starts)
    return strided_slice(x, starts=_lowest_starts(starts, counts, steps), counts=counts, steps=steps)


@op("set_slice_at", reads=LINEAR, numbers=True, sparse=False)
def set_slice_at(x: Spec, y: Spec, *starts: Spec, counts: Shape, steps: Shape) -> Spec:
    _require_positions(x, starts)
    return set_slice(x, y, starts=_lowest_starts(starts, counts, steps), counts=counts, steps=steps)


@op("as_strided_at", reads=LINEAR, numbers=True, sparse=False)
def as_strided_at(x: Spec, offset: Spec, *, shape: Shape, strides: Shape) -> Spec:
    _require_positions(x, (offset,))
    return as_strided(x, shape=shape, strides=strides)


@pointwise("pow_by", numbers=True, sparse=False)
def pow_by(x: Spec, p: Spec) -> Spec:
    require(x.layout is Layout.DENSE and x.dtype.is_inexact, "x must be a floating tensor")
    require(p.layout is Layout.SCALAR and p.dtype in (dtypes.INT64, dtypes.FLOAT64), "p must be a real number")
    return x
