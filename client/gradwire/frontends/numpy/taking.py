"""The standard's indexing functions, which come to subscripts."""

from gradwire.frontends.numpy import subscripts
from gradwire.frontends.numpy.primitives import ArrayLike, cast, flat_unless, lifted, make, reshaped
from gradwire.graph.symbolic import Symbolic
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes


def take(x: ArrayLike, indices: ArrayLike, /, axis: int | None = None) -> Symbolic:
    x, axis = flat_unless(lifted(x, *[indices] * isinstance(indices, Symbolic))[0], axis)
    listed = subscripts.as_index_array(indices)
    # To `take`, bools are the positions 0 and 1.
    listed = cast(listed, dtypes.INT64) if isinstance(listed, Symbolic) else listed.astype(int)
    return subscripts.read(x, (*[slice(None)] * axis, listed))


def along_axis(x: Symbolic, indices: Symbolic, axis: int) -> tuple[Symbolic, ...]:
    """The key that has `indices` at one axis, and counts along the others."""
    if indices.ndim != x.ndim:
        raise InvalidArgument(f"indices has shape {indices.shape}; expected as many dims as shape {x.shape}")
    return tuple(
        indices if d == axis else reshaped(make(x._graph, "arange", count=length), (length, *[1] * (x.ndim - d - 1)))
        for d, length in enumerate(x.shape)
    )


def take_along_axis(x: ArrayLike, indices: ArrayLike, /, axis: int | None = -1) -> Symbolic:
    x, indices = lifted(x, indices)
    x, axis = flat_unless(x, axis)
    return subscripts.read(x, along_axis(x, indices, axis))
