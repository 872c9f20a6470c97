"""The pure ops that stand for writes in place. Each gives a new tensor, to which the client rebinds the old name."""

from gradwire_protos.ir.op import LINEAR
from gradwire_protos.ir.spec import Shape, Spec
from gradwire_protos.ops.common import broadcast, require
from gradwire_protos.ops.registry import op
from gradwire_protos.ops.shaping import strided_slice


@op("set_slice", reads=LINEAR, numbers=True, sparse=False)
def set_slice(x: Spec, y: Spec, *, starts: Shape, counts: Shape, steps: Shape) -> Spec:
    """`x` with `y`, broadcast and cast, in place of the slice."""
    strided_slice(x, starts=starts, counts=counts, steps=steps)
    require(broadcast(y.shape, counts) == counts, f"y does not broadcast to the slice's shape {counts}")
    return Spec(x.dtype, x.shape)


@op("set_real", "set_imag", reads=LINEAR, sparse=False)
def set_part(x: Spec, y: Spec) -> Spec:
    """A complex `x` with `y` in place of one of its parts."""
    require(x.dtype.is_complex and not y.dtype.is_complex, "x must be complex and y real")
    require(x.shape == y.shape, "x and y must have the same shape")
    return x


@op("set_data", reads=LINEAR, sparse=False)
def set_data(x: Spec, y: Spec) -> Spec:
    """The values of `y` with the gradient of `x`, as after a write under `torch.no_grad`."""
    require((x.dtype, x.shape) == (y.dtype, y.shape), "x and y must have the same type and shape")
    return x
