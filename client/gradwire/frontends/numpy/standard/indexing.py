"""Indexing functions."""

from gradwire.frontends.numpy.core.axes import flat_unless
from gradwire.frontends.numpy.core.primitives import ArrayLike, arange, cast, lifted, reshaped
from gradwire.frontends.numpy.standard import subscripts
from gradwire.graph.indexing import BadIndex
from gradwire.graph.symbolic import Symbolic
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes


def by_mode(positions: ArrayLike, length: int, mode: str) -> ArrayLike:
    """What NumPy's modes make of positions that are out of range. Under "raise" they stay, for a lookup to refuse."""
    if mode not in ("raise", "wrap", "clip"):
        raise InvalidArgument(f"mode is {mode!r}; expected 'raise', 'wrap' or 'clip'")
    if mode == "raise" or not length:
        return positions
    return positions % length if mode == "wrap" else positions.clip(0, length - 1)


def take(x: ArrayLike, indices: ArrayLike, /, axis: int | None = None, *, mode: str = "raise") -> Symbolic:
    x, axis = flat_unless(lifted(x, *[indices] * isinstance(indices, Symbolic))[0], axis)
    listed = subscripts.as_index_array(indices)
    # To `take`, bools are the positions 0 and 1.
    listed = cast(listed, dtypes.INT64) if isinstance(listed, Symbolic) else listed.astype(int)
    return subscripts.read(x, (*[slice(None)] * axis, by_mode(listed, x.shape[axis], mode)))


def along_axis(x: Symbolic, indices: Symbolic, axis: int) -> tuple[Symbolic, ...]:
    """The key that has `indices` at one axis, and counts along the others."""
    if indices._spec.dtype is dtypes.BOOL:
        raise BadIndex("indices is of bool; expected integers")
    if indices.ndim != x.ndim:
        raise InvalidArgument(f"indices has shape {indices.shape}; expected as many dims as shape {x.shape}")
    return tuple(
        indices if d == axis else reshaped(arange(length, x), (length, *[1] * (x.ndim - d - 1)))
        for d, length in enumerate(x.shape)
    )


def take_along_axis(x: ArrayLike, indices: ArrayLike, /, axis: int | None = -1) -> Symbolic:
    x, indices = lifted(x, indices)
    x, axis = flat_unless(x, axis)
    return subscripts.read(x, along_axis(x, indices, axis))
