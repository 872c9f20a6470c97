"""Has xarray index an Array as it does NumPy's.

For an array of the standard it refuses pointwise indices, assigns to two lists as if they were such, and gives a copy
of a single cell where NumPy's is a view. Writes depend on this module, so it uses only xarray's public names.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
import xarray

from gradwire.local.labelled import stand_in_within


def _is_block(key: Any, ndim: int) -> bool:
    """Whether there is an array for each axis, and each runs along a later dim of the result, as from `np.ix_`."""
    if not (isinstance(key, tuple) and len(key) == ndim > 1 and all(isinstance(each, np.ndarray) for each in key)):
        return False
    runs = [[d - each.ndim for d, length in enumerate(each.shape) if length != 1] for each in key]
    dims = [d for run in runs for d in run]
    return max(map(len, runs)) == 1 and dims == sorted(set(dims))


class _NumPyLike:
    """An Array without `__array_namespace__`. What indexing gives is an ordinary Array again."""

    def __init__(self, array: Any) -> None:
        self._array = array

    def __getattr__(self, name: str) -> Any:
        if name == "__array_namespace__":
            raise AttributeError(name)
        return getattr(self._array, name)

    def __getitem__(self, key: Any) -> Any:
        found = self._array
        if not _is_block(key, found.ndim):
            return found[key]
        # All at once, the server would need several indices for each value. Axes that shrink most go first.
        for axis in sorted(range(found.ndim), key=lambda d: key[d].size / max(self._array.shape[d], 1)):
            found = found[(*[slice(None)] * axis, key[axis].ravel())]
        return found.reshape(np.broadcast_shapes(*[each.shape for each in key]))

    def __setitem__(self, key: Any, value: Any) -> None:
        self._array[key] = value


def _as_for_numpy(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def index(self: Any, *args: Any, **kwargs: Any) -> Any:
        array = stand_in_within(self)
        variable = self if array is None else self.copy(deep=False, data=_NumPyLike(array))
        return method(variable, *args, **kwargs)

    return index


def install() -> None:
    for name in ("__getitem__", "__setitem__"):
        setattr(xarray.Variable, name, _as_for_numpy(getattr(xarray.Variable, name)))
