"""The steps of optimizers, each one pass over memory.

Their factors are operands, since a factor that changed at each step would otherwise make each step a new program.
"""

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.spec import Spec
from gradwire_protos.ops.common import arithmetic_type, broadcast
from gradwire_protos.ops.registry import pointwise


def _floating(*operands: Spec) -> Spec:
    return Spec(dtypes.inexact(arithmetic_type(*operands)), broadcast(*[x.shape for x in operands]))


@pointwise("add_scaled", reads={1: (2,), 2: (1,)}, numbers=True, sparse=False)
def add_scaled(x: Spec, y: Spec, factor: Spec) -> Spec:
    """`x + factor * y`."""
    return _floating(x, y, factor)


@pointwise("lerp", numbers=True, sparse=False)
def lerp(x: Spec, y: Spec, factor: Spec) -> Spec:
    """`x + factor * (y - x)`."""
    return _floating(x, y, factor)


@pointwise("addcmul", "addcdiv", numbers=True, sparse=False)
def add_combined(x: Spec, y: Spec, z: Spec, factor: Spec) -> Spec:
    """`x + factor * y * z`, or `x + factor * y / z`."""
    return _floating(x, y, z, factor)
