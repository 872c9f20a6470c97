"""Elements picked by strides from a tensor's row-major order: overlapping frames, diagonals, any view of torch's."""

from math import prod

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.op import LINEAR
from gradwire_protos.ir.spec import Shape, Spec, check_shape
from gradwire_protos.ops.common import require
from gradwire_protos.ops.registry import op


def may_overlap(shape: Shape, strides: Shape) -> bool:
    """False if each stride steps past all that the smaller ones reach, so that no element is picked twice."""
    reach = 0
    for stride, length in sorted(zip(strides, shape, strict=True)):
        if length > 1 and stride <= reach:
            return 0 not in shape
        reach += (length - 1) * stride
    return False


@op("as_strided", reads=LINEAR, sparse=False)
def as_strided(x: Spec, *, shape: Shape, strides: Shape, offset: int = 0) -> Spec:
    check_shape(shape)
    require(len(strides) == len(shape), f"strides is {list(strides)}; expected one for each of {len(shape)} dims")
    require(min((offset, *strides)) >= 0, "offset and strides must not be negative")
    last = offset + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
    require(0 in shape or last < prod(x.shape), f"the strides reach element {last}, but x has {prod(x.shape)}")
    return Spec(x.dtype, shape)


@op("set_strided", reads=LINEAR, sparse=False)
def set_strided(x: Spec, y: Spec, *, strides: Shape, offset: int = 0) -> Spec:
    """`x` with `y`, cast, in place of the elements that `as_strided` picks."""
    as_strided(x, shape=y.shape, strides=strides, offset=offset)
    require(not may_overlap(y.shape, strides), "the strides pick an element more than once, so it has no one value")
    return x


@op("view_as_real", reads=LINEAR, sparse=False)
def view_as_real(x: Spec) -> Spec:
    """The real and imaginary parts along a new last dim."""
    require(x.dtype.is_complex, "x must be complex")
    return Spec(dtypes.real_of(x.dtype), (*x.shape, 2))


@op("view_as_complex", reads=LINEAR, sparse=False)
def view_as_complex(x: Spec) -> Spec:
    require(x.dtype in (dtypes.FLOAT32, dtypes.FLOAT64), "x must be float32 or float64")
    require(x.shape[-1:] == (2,), "the last dim of x must have length 2")
    return Spec(dtypes.complex_of(x.dtype), x.shape[:-1])
