"""Python's operators with NumPy's meaning."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gradwire.frontends.numpy import functions, sparse, subscripts, ufunc_methods, ufuncs
from gradwire.graph.symbolic import Symbolic
from gradwire.local import readers
from gradwire_protos.errors import InvalidArgument

Operator = Callable[[Any, Any], Any]


def _is_operand(other: Any) -> bool:
    return isinstance(other, Symbolic | int | float | complex | np.generic | list | tuple | range) or readers.is_tensor(
        other
    )


def _forward(ufunc: np.ufunc) -> Operator:
    return lambda self, other: ufuncs.call(ufunc, self, other) if _is_operand(other) else NotImplemented


def _reflected(ufunc: np.ufunc) -> Operator:
    return lambda self, other: ufuncs.call(ufunc, other, self) if _is_operand(other) else NotImplemented


def _in_place(ufunc: np.ufunc) -> Operator:
    def operator(self: Symbolic, other: Any) -> Any:
        if not _is_operand(other):
            return NotImplemented
        result = ufuncs.call(ufunc, self, other)
        if self._is_scalar or self._spec.is_sparse != result._spec.is_sparse:
            return result
        if result.shape != self.shape:
            raise InvalidArgument(f"a result of shape {result.shape} cannot be written to shape {self.shape}")
        return ufuncs.write(self, result)

    return operator


def _arithmetic(ufunc: np.ufunc) -> tuple[Operator, Operator, Operator]:
    return _forward(ufunc), _reflected(ufunc), _in_place(ufunc)


class NumPyOperators(Symbolic):
    __add__, __radd__, __iadd__ = _arithmetic(np.add)
    __sub__, __rsub__, __isub__ = _arithmetic(np.subtract)
    __mul__, __rmul__, __imul__ = _arithmetic(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _arithmetic(np.floor_divide)
    __mod__, __rmod__, __imod__ = _arithmetic(np.remainder)
    __pow__, __rpow__, __ipow__ = _arithmetic(np.power)
    __matmul__, __rmatmul__, __imatmul__ = _arithmetic(np.matmul)
    __and__, __rand__, __iand__ = _arithmetic(np.bitwise_and)
    __or__, __ror__, __ior__ = _arithmetic(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _arithmetic(np.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _arithmetic(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _arithmetic(np.right_shift)
    __eq__ = _forward(np.equal)
    __ne__ = _forward(np.not_equal)
    __lt__ = _forward(np.less)
    __le__ = _forward(np.less_equal)
    __gt__ = _forward(np.greater)
    __ge__ = _forward(np.greater_equal)
    __hash__ = Symbolic.__hash__

    def __neg__(self) -> Any:
        return ufuncs.call(np.negative, self)

    def __pos__(self) -> Any:
        return ufuncs.call(np.positive, self)

    def __abs__(self) -> Any:
        return ufuncs.call(np.absolute, self)

    def __invert__(self) -> Any:
        return ufuncs.call(np.invert, self)

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __getitem__(self, key: Any) -> Any:
        return (sparse if self._spec.is_sparse else subscripts).read(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        if self._spec.is_sparse:
            raise InvalidArgument("a sparse array on the server takes no item assignment; add a sparse array to it")
        subscripts.write(self, key, value)

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return functions.array_function(self, function, args, kwargs)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return ufunc_methods.array_ufunc(ufunc, method, inputs, kwargs)
