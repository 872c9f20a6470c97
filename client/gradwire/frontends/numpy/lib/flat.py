"""`array.flat`."""

import operator
from collections.abc import Callable
from math import prod
from typing import Any, Self

import numpy as np

from gradwire.frontends.numpy import matrices
from gradwire.frontends.numpy.core.primitives import ArrayLike, Flattened, Remote
from gradwire.frontends.numpy.lib.operands import converted, cycled, moved
from gradwire.frontends.numpy.standard import subscripts
from gradwire.graph.indexing import BadIndex
from gradwire.local import trees


def _as_vectors(arguments: Any) -> Any:
    return trees.map_leaves(lambda x: x.to_vector() if isinstance(x, FlatIterator) else x, arguments)


def _comparison(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda self, other: compare(*_as_vectors((self, other)))


class FlatIterator(Flattened):
    """An array's values in row-major order, as `numpy.flatiter`. Reads give copies, and writes reach the array."""

    def __init__(self, base: Remote) -> None:
        self.base, self.index = base, 0

    def __len__(self) -> int:
        return prod(self.base.shape)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Remote:
        if self.index >= len(self):
            raise StopIteration
        self.index += 1
        return self._item(self.index - 1)

    def _position(self, index: int) -> tuple[int, ...]:
        position = []
        for length in self.base.shape[:0:-1]:
            index, rest = divmod(index, max(length, 1))
            position.append(rest)
        return (index, *position[::-1])[: self.base.ndim]

    def _item(self, index: int) -> Remote:
        return self.base[self._position(index)]

    @property
    def coords(self) -> tuple[int, ...]:
        return self._position(self.index)

    def _vector(self) -> Remote:
        """A view, even where NumPy's reshape would have to copy."""
        return matrices.plain(self.base)._view("reshape", shape=(len(self),))

    def to_vector(self) -> Remote:
        return self._vector().copy()

    def copy(self) -> Remote:
        return matrices.like(self.base, self.to_vector())

    def _read_key(self, key: Any) -> Any:
        """An integer in range, a slice, or an array. As in NumPy, indexing starts the iteration again."""
        self.index = 0
        if isinstance(key, tuple) and len(key) == 1:
            (key,) = key
        if key is None or isinstance(key, tuple | bool):
            raise BadIndex("flat takes one index: an integer, a slice, '...', or an array")
        if key is Ellipsis or isinstance(key, slice):
            return slice(None) if key is Ellipsis else key
        if not isinstance(key, int | np.integer):
            return subscripts.as_index_array(_as_vectors(key))
        if not -len(self) <= key < len(self):
            raise BadIndex(f"the index {key} is out of range for a size of {len(self)}")
        return int(key) % len(self)

    def __getitem__(self, key: Any) -> Remote:
        if isinstance(key := self._read_key(key), int):
            return self._item(key)
        found = self._vector()[key]
        return matrices.like(self.base, found.copy() if isinstance(key, slice) else found)

    def __setitem__(self, key: Any, value: ArrayLike) -> None:
        """Values are not broadcast. They start again if there are too few, and any that are left over are ignored."""
        key, values = self._read_key(key), converted(_as_vectors(value), self.base.dtype, self.base)
        if isinstance(key, int):
            self.base[self._position(key)] = values.reshape(())
        elif values.size == 1:
            self._vector()[key] = values.reshape(())
        elif values.size and isinstance(key, slice):
            self._vector()[key] = cycled(values, len(range(len(self))[key]))
        elif values.size and key.dtype == bool and key.shape == (len(self),):
            np.place(self._vector(), moved(key, values), values)
        elif values.size:
            self._vector()[key] = cycled(values, key.size).reshape(key.shape)

    __eq__, __ne__, __lt__ = _comparison(operator.eq), _comparison(operator.ne), _comparison(operator.lt)
    __le__, __gt__, __ge__ = _comparison(operator.le), _comparison(operator.gt), _comparison(operator.ge)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self.to_vector().__array__(dtype, copy)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return function(*_as_vectors(args), **_as_vectors(kwargs))

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method == "at" or any(isinstance(each, FlatIterator) for each in kwargs.get("out", ())):
            return NotImplemented
        return getattr(ufunc, method)(*_as_vectors(inputs), **_as_vectors(kwargs))
