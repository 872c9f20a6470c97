"""The few steps of xarray's that would download an Array, refuse it or misread it, and that offer no hook.

Each is wrapped, and runs as before for any other array. One that a version of xarray lacks is left out.
"""

from collections.abc import Callable
from functools import partial, wraps
from operator import attrgetter
from typing import Any

import numpy as np
from xarray.core import duck_array_ops, indexing, nputils

from gradwire.frontends.numpy.primitives import apply, read_axes
from gradwire.graph.symbolic import Symbolic


def _divert(owner: Any, name: str, ours: Callable[..., Any], array_of: Callable[[Any], Any]) -> None:
    """`array_of` finds the array in the first argument."""
    if (theirs := getattr(owner, name, None)) is None:
        return

    @wraps(theirs)
    def either(first: Any, *args: Any, **kwargs: Any) -> Any:
        return (ours if isinstance(array_of(first), Symbolic) else theirs)(first, *args, **kwargs)

    setattr(owner, name, either)


def _first_present(values: Any, axis: Any, keepdims: bool = False) -> Any:
    (axis,) = read_axes(axis, values.ndim)
    found = np.take_along_axis(values, np.argmin(np.isnan(values), axis, keepdims=True), axis)
    return found if keepdims else np.squeeze(found, axis)


def _last_present(values: Any, axis: Any, keepdims: bool = False) -> Any:
    return _first_present(np.flip(values, axis), axis, keepdims)


def _filled_forward(values: Any, n: int | None = None, axis: int = -1) -> Any:
    """Each gap takes the last value before it, if that is at most `n` places back."""
    rows = np.moveaxis(values, axis, -1)
    counts = np.cumsum(~np.isnan(rows), -1)
    # The running count first reaches a number at the very value that it counts with it.
    sources: Any = apply("searchsorted", counts, counts)
    filled: Any = apply("gather", rows, sources, dim=-1)
    if n is not None:
        filled = np.where(np.arange(rows.shape[-1], like=rows) - sources <= n, filled, rows)
    return np.moveaxis(filled, -1, axis)


def _index_as_numpy(method: str, adapter: Any, *args: Any) -> Any:
    like_numpy: Any = indexing.NdArrayLikeIndexingAdapter
    return getattr(like_numpy(adapter.array), method)(*args)


def install() -> None:
    # Behind `first` and `last`. They ask pandas where the gaps are, which converts its argument.
    _divert(nputils, "nanfirst", _first_present, lambda values: values)
    _divert(nputils, "nanlast", _last_present, lambda values: values)
    # Behind `ffill` and `bfill`, which hand the array to bottleneck or numbagg.
    _divert(duck_array_ops, "_push", _filled_forward, lambda values: values)
    # For an array of the standard, xarray refuses pointwise indices, and assigns to two lists as if they were such.
    for method in ("_vindex_get", "_vindex_set", "_oindex_set"):
        _divert(indexing.ArrayApiIndexingAdapter, method, partial(_index_as_numpy, method), attrgetter("array"))
