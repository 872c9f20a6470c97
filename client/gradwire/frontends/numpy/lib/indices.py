"""Arrays of indices, made on the server."""

from typing import Any

import numpy as np

from gradwire.frontends.numpy.core.axes import read_integers
from gradwire.frontends.numpy.core.primitives import Remote, apply, arange, as_result, cast, flattened
from gradwire.frontends.numpy.lib import factories
from gradwire.frontends.numpy.lib.operands import arrays, checked, scalar_if_0d
from gradwire.frontends.numpy.standard import elementwise, indexing, searching, subscripts
from gradwire.graph.symbolic import Symbolic
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes


def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Remote:
    coordinates, lengths = arrays(*multi_index), read_integers(dims)
    modes = [mode] * len(lengths) if isinstance(mode, str) else mode
    if not len(coordinates) == len(lengths) == len(modes) or order not in ("C", "F"):
        raise InvalidArgument(f"ravel_multi_index takes an index and a mode for each of {lengths}, and order C or F")
    if any(x.dtype.kind not in "biu" for x in coordinates):
        raise TypeError("ravel_multi_index takes only integers")
    if min(lengths) < all(x.size for x in coordinates) or np.prod(lengths, dtype=object) >= 2**63:
        raise InvalidArgument(f"ravel_multi_index: shape {lengths} has no positions, or too many")
    flat: Remote = 0
    for x, length, own in list(zip(coordinates, lengths, modes, strict=True))[:: 1 if order == "C" else -1]:
        x = indexing.by_mode(x.astype(np.int64), length, own)
        flat = flat * length + checked(x, (x >= 0) & (x < length), "each coordinate is within its dim")
    return scalar_if_0d(flat)


def _triangle(arr: Remote, k: int, is_lower: bool) -> tuple[Remote, Remote]:
    """The number of positions follows from the shape, so it costs no round trip."""
    if arr.ndim != 2:
        raise InvalidArgument(f"expected a matrix, but the shape is {arr.shape}")
    rows, columns = arr.shape
    lower = factories.tri(rows, columns, k, bool, device=arr.device)
    count = int(np.clip(np.arange(rows) + k + 1, 0, columns).sum())
    found = apply("nonzero", lower if is_lower else ~lower, count=count if is_lower else arr.size - count)
    return found[:, 0].copy(), found[:, 1].copy()


def tril_indices_from(arr: Remote, k: int = 0) -> tuple[Remote, Remote]:
    return _triangle(arr, k, True)


def triu_indices_from(arr: Remote, k: int = 0) -> tuple[Remote, Remote]:
    return _triangle(arr, k - 1, False)


def diag_indices_from(arr: Remote) -> tuple[Remote, ...]:
    if arr.ndim < 2 or len(set(arr.shape)) > 1:
        raise InvalidArgument(f"expected two or more dims of equal length, but the shape is {arr.shape}")
    return (arange(len(arr), arr),) * arr.ndim


def flatnonzero(a: Symbolic) -> Symbolic:
    return searching.nonzero(flattened(a))[0]


def unravel_index(indices: Symbolic, shape: Any, order: str = "C") -> tuple[Symbolic, ...]:
    if order == "F":
        return unravel_index(indices, read_integers(shape)[::-1])[::-1]
    if order != "C":
        raise InvalidArgument(f"order is {order!r}; expected 'C' or 'F'")
    first, *others = read_integers(shape)
    if min(others, default=1) < 1:
        raise InvalidArgument(f"unravel_index: shape {shape} has no positions")
    rest, found = cast(subscripts.as_index_array(indices), dtypes.INT64), []
    for length in reversed(others):
        found.append(elementwise.remainder(rest, length))
        rest = elementwise.floor_divide(rest, length)
    # Looking the first coordinate up refuses a position that is out of range.
    checked = apply("index_select", arange(first, indices), flattened(rest), dim=0)
    return as_result(apply("reshape", checked, shape=rest.shape)), *reversed(found)
