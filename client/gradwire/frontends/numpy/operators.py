"""Python's operators and indexing with NumPy's meaning, and the hooks by which NumPy hands its calls to us."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gradwire.frontends.numpy import functions, matrices, repeating, sparse, ufunc_methods, ufuncs
from gradwire.frontends.numpy.core import classes, options
from gradwire.frontends.numpy.core.primitives import as_result
from gradwire.frontends.numpy.duck_typing import probed_by_xarray
from gradwire.frontends.numpy.sparse import arithmetic, assignment, counts, editing, storage
from gradwire.frontends.numpy.standard import creation, subscripts
from gradwire.frontends.numpy.ufuncs import floating_errors
from gradwire.frontends.numpy.ufuncs.lowerings import SCIPY_METHODS
from gradwire.graph.symbolic import NotLocal, Symbolic
from gradwire.local import readers
from gradwire.local.labelled import is_labelled
from gradwire.runtime import transfers
from gradwire_protos.errors import InvalidArgument

Operator = Callable[[Any, Any], Any]

_PRODUCTS = frozenset(("dot", "__matmul__", "__mul__", "__truediv__"))
_COMPARISONS = frozenset(("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__"))


def _is_operand(other: Any) -> bool:
    return isinstance(other, Symbolic | int | float | complex | np.generic | list | tuple | range) or readers.is_tensor(
        other
    )


def operate(ufunc: np.ufunc, x: Any, y: Any) -> Symbolic:
    """What the operator for this ufunc gives, by the classes that the operands stand for."""
    if classes.is_plain(x) and classes.is_plain(y):
        return floating_errors.call(ufunc, x, y)
    return (arithmetic if classes.is_scipy(x) or classes.is_scipy(y) else matrices).operate(ufunc, x, y)


def _is_left_to_xarray(ufunc: np.ufunc, operands: tuple[Any, ...]) -> bool:
    """Beside a labelled operand we give way, as NumPy does, so that the result is labelled too."""
    return any(map(is_labelled, operands)) and ufunc.signature is None


def _operate_if_operands(ufunc: np.ufunc, x: Any, y: Any) -> Any:
    is_ours = _is_operand(x) and _is_operand(y) and not _is_left_to_xarray(ufunc, (x, y))
    return operate(ufunc, x, y) if is_ours else NotImplemented


def _forward(ufunc: np.ufunc) -> Operator:
    operator = partial(_operate_if_operands, ufunc)
    return lambda self, other: repeating.call(operator, self, other)


def _reflected(ufunc: np.ufunc) -> Operator:
    operator = partial(_operate_if_operands, ufunc)
    return lambda self, other: repeating.call(operator, other, self)


def _equality(ufunc: np.ufunc) -> Operator:
    def compare(self: Symbolic, other: Any) -> Any:
        if other is None or isinstance(other, str | bytes):
            if classes.is_scipy(self):
                return ufunc is np.not_equal
            return matrices.like(self, as_result(creation.full_like(self, ufunc is np.not_equal, bool)))
        return _operate_if_operands(ufunc, self, other)

    return compare


def _unary(ufunc: np.ufunc) -> Callable[[Any], Any]:
    def operator(self: Symbolic) -> Symbolic:
        if self._kind.form and classes.is_scipy(self):
            return arithmetic.unary(ufunc, self)
        return matrices.like(self, ufuncs.call(ufunc, self))

    return lambda self: repeating.call(operator, self)


def _is_replaced(ufunc: np.ufunc, x: Symbolic, other: Any) -> bool:
    """Whether `x += other` and the like rebind the name to a new array. SciPy only scales in place."""
    if x._spec.is_sparse:
        return ufunc not in (np.multiply, np.divide) or bool(np.ndim(other))
    return x._is_scalar or (classes.is_scipy(other) and not (classes.is_dense_matrix(x) and ufunc is np.multiply))


def _in_place(ufunc: np.ufunc) -> Operator:
    def operator(self: Symbolic, other: Any) -> Any:
        if not _is_operand(other):
            return NotImplemented
        if _is_replaced(ufunc, self, other):
            return operate(ufunc, self, other)
        with self._graph.lock:
            if self._cell.parts and (data := storage.held_data(self)) is not None:
                operator(data, other)
                return self
            result = operate(ufunc, self, other if classes.is_dense_matrix(self) else matrices.plain(other))
            if result.shape != self.shape:
                raise InvalidArgument(f"a result of shape {result.shape} cannot be written to shape {self.shape}")
            return options.write_out(self, result)

    return lambda self, other: repeating.call(operator, self, other)


def _is_taken_by_this_call(view: Symbolic) -> bool:
    """Whether the very instruction that assigns a view has also taken it, as only a call of compiled code can."""
    frame = sys._getframe(2)
    return view._taken_at == (frame.f_code, frame.f_lasti)


def is_converted_by_scipys_operator(x: Symbolic) -> bool:
    """For `__array__`. A local SciPy matrix converts an operand to learn whether it is an array."""
    frame: Any = sys._getframe(2)
    outermost = None
    while frame and frame.f_globals.get("__name__", "").rpartition("._")[0] == "scipy.sparse":
        outermost, frame = frame.f_code.co_name, frame.f_back
    # A reflected comparison would not know that the left operand decides the class of a sparse result.
    return outermost in _PRODUCTS or (outermost in _COMPARISONS and not x._spec.is_sparse)


def _read(x: Symbolic, key: Any) -> Any:
    return (sparse if x._spec.is_sparse else matrices if classes.is_dense_matrix(x) else subscripts).read(x, key)


def _array_ufunc(ufunc: Any, method: str, inputs: Any, keywords: Any) -> Any:
    return ufunc_methods.array_ufunc(ufunc, method, inputs, dict(keywords))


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
    __eq__ = _equality(np.equal)
    __ne__ = _equality(np.not_equal)
    __lt__ = _forward(np.less)
    __le__ = _forward(np.less_equal)
    __gt__ = _forward(np.greater)
    __ge__ = _forward(np.greater_equal)
    __neg__ = _unary(np.negative)
    __pos__ = _unary(np.positive)
    __abs__ = _unary(np.absolute)
    __invert__ = _unary(np.invert)

    def __hash__(self) -> int:
        """As NumPy's: by value for a scalar, which costs a round trip, and none for an array."""
        if not self._is_scalar:
            raise TypeError(f"an array of shape {self.shape} has no hash, since it can change")
        return hash(transfers.get(self).item())

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __getitem__(self, key: Any) -> Any:
        found, frame = repeating.call(_read, self, key), sys._getframe(1)
        vars(found)["_taken_at"] = frame.f_code, frame.f_lasti
        return found

    def __setitem__(self, key: Any, value: Any) -> None:
        if self._spec.is_sparse:
            return assignment.write(self, key, value)
        if isinstance(value, Symbolic) and value._cell is self._cell and value.ndim and _is_taken_by_this_call(value):
            raise NotLocal(
                "compiled code is swapping parts of an Array as if they were copies, as NumPy's shuffle does, "
                "and would lose some; write a = a[rng.permutation(len(a))]"
            )
        repeating.call((matrices if classes.is_dense_matrix(self) else subscripts).write, self, key, value)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        # An opaque object makes SciPy give way to our reflected operator.
        return np.empty((), object) if is_converted_by_scipys_operator(self) else self._refuse("read")

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    @probed_by_xarray
    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return repeating.call(functions.array_function, self, function, args, tuple(kwargs.items()))

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method == "__call__" and "out" not in kwargs and _is_left_to_xarray(ufunc, inputs):
            return NotImplemented
        if all(map(classes.is_plain, inputs)):
            return repeating.call(_array_ufunc, ufunc, method, inputs, tuple(kwargs.items()))
        # `ndarray * x` arrives here. At home, even an explicit ufunc goes by a sparse operand's operators.
        if method == "__call__" and len(inputs) == 2 and not kwargs and any(map(classes.is_scipy, inputs)):
            return operate(ufunc, *inputs)
        if method == "__call__" and not kwargs and ufunc.__name__ in SCIPY_METHODS and classes.is_scipy(self):
            editing.sum_duplicates(self)
            if ufunc is np.sign or self._spec.dtype.is_complex:
                counts.counted(self._ref())
        if ufunc is np.square and method == "__call__" and not kwargs and classes.is_scipy(self):
            return operate(np.multiply, self, self)
        matrices.check_unambiguous(ufunc, method, inputs, kwargs)
        result = ufunc_methods.array_ufunc(ufunc, method, list(map(matrices.plain, inputs)), kwargs)
        is_matrix = any(map(classes.is_dense_matrix, inputs)) and "out" not in kwargs and isinstance(result, Symbolic)
        return matrices.as_matrix(result) if is_matrix and result.ndim else result
