"""What a traced function gets in place of its tensors. Each placeholder follows the library of its argument."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NoReturn

from gradwire.api.operators import Operator, Operators, forward, reflected
from gradwire.frontends.numpy.core.axes import read_axis
from gradwire.frontends.numpy.methods import NumPyMethods
from gradwire.frontends.numpy.ufuncs.lowerings import OPERATOR_UFUNCS
from gradwire.graph.refs import Cell
from gradwire.graph.symbolic import NotLocal, Symbolic
from gradwire.local import numpy_library
from gradwire.local.operand import Kind
from gradwire_protos.ir import dtypes

Dims = int | Sequence[int] | None


class Placeholder(NumPyMethods, Operators):
    """Stands for a tensor within `fuse`, `vjp` or `value_and_grad`. It has a shape and a type, but no data.

    The placeholder of a NumPy or SciPy array works like an `Array`, and that of a torch tensor like a torch tensor.
    """

    __hash__ = NumPyMethods.__hash__

    @classmethod
    def _of(cls, cell: Cell, kind: Kind) -> Any:
        own: type[Placeholder] = TorchPlaceholder
        if kind.home.library is numpy_library.LIBRARY:
            own = JaxPlaceholder if kind.home == numpy_library.IMMUTABLE_HOME else Placeholder
        return super(Placeholder, own)._of(cell, kind)

    def sum(self, *args: Any, **options: Any) -> Any:
        return NumPyMethods.sum(self, **_numpy_names(args, options))

    def mean(self, *args: Any, **options: Any) -> Any:
        return NumPyMethods.mean(self, **_numpy_names(args, options))

    def transpose(self, *axes: Any, **dims: int) -> Any:
        return Operators.transpose(self, *axes, **dims) if dims else NumPyMethods.transpose(self, *axes)

    def flatten(self, start_dim: Any = 0, end_dim: int = -1, *, order: str = "C") -> Any:  # type: ignore[override]
        """NumPy's `flatten`, or torch's if dims are given."""
        if isinstance(start_dim, str) or (start_dim, end_dim) == (0, -1):
            return super().flatten(start_dim or order)
        return _flattened(self, start_dim, end_dim)


class JaxPlaceholder(Placeholder):
    """JAX arrays are immutable, so `x += y` makes a new value, and other names for `x` keep the old one."""

    def _rebind(self, other: Any) -> Any:
        return NotImplemented

    __iadd__ = __isub__ = __imul__ = __itruediv__ = __ifloordiv__ = __imod__ = __ipow__ = __imatmul__ = _rebind
    __iand__ = __ior__ = __ixor__ = __ilshift__ = __irshift__ = _rebind


def _numpy_names(args: Sequence[Any], options: dict[str, Any]) -> dict[str, Any]:
    """A reduction's arguments under NumPy's names. By position, torch's second is `keepdim` and NumPy's `dtype`."""
    names = ("axis", "keepdims") if args[1:] in ((True,), (False,)) else ("axis", "dtype", "out", "keepdims")
    renamed = {{"dim": "axis", "keepdim": "keepdims"}.get(key, key): value for key, value in options.items()}
    return dict(zip(names, args, strict=False)) | renamed


def _flattened(x: Symbolic, start_dim: int, end_dim: int) -> Symbolic:
    first, last = (read_axis(dim, max(x.ndim, 1)) for dim in (start_dim, end_dim))
    return x._reshape((*x.shape[:first], prod(x.shape[first : last + 1]), *x.shape[last + 1 :]))


def _operator(name: str) -> tuple[Operator, Operator, Operator]:
    """The operator, its reflected form, and its form in place."""
    pure: Operator = Operators.__pow__ if name == "power" else forward(name)

    def in_place(self: Symbolic, other: Any) -> Symbolic:
        result: Symbolic = pure(self, other)
        own, new = self._spec, result._spec
        if (own.shape, own.is_sparse) != (new.shape, new.is_sparse) or new.dtype.category > own.dtype.category:
            # torch would refuse this write. Here `x += y` acts as `x = x + y`.
            return result
        self._assign(result)
        return self

    return pure, reflected(name), in_place


def _reduction(name: str) -> Callable[..., Any]:
    def reduce(self: Symbolic, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None, **numpy: Any) -> Any:
        dim, keepdim = numpy.pop("axis", dim), numpy.pop("keepdims", keepdim)
        x = self if dtype is None else Operators.to(self, dtype)  # type: ignore[arg-type]
        result = self._apply(name, x, dim=dim, keepdim=keepdim, **numpy)
        # torch's `all` and `any` keep uint8.
        dtype = dtypes.UINT8 if name in ("all", "any") and self._spec.dtype is dtypes.UINT8 else dtype
        return result if dtype is None else result.to(dtype)

    return reduce


def _scan(name: str) -> Callable[..., Any]:
    def scan(self: Any, dim: int | None = None, *, dtype: Any = None, axis: int | None = None) -> Any:
        result = self._apply(name, self if dtype is None else self.to(dtype), dim=axis if dim is None else dim)
        return result if dtype is None else result.to(dtype)

    return scan


def _refused(name: str) -> Callable[..., Any]:
    def refuse(self: Symbolic, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotLocal(f".{name}() means one thing to torch and another to NumPy; write remote.{name} or np.{name}")

    return refuse


class TorchPlaceholder(Placeholder):
    """Operators and methods that NumPy and torch both have follow torch here, or raise an error."""

    __hash__ = Symbolic.__hash__
    __add__, __radd__, __iadd__ = _operator("add")
    __sub__, __rsub__, __isub__ = _operator("sub")
    __mul__, __rmul__, __imul__ = _operator("mul")
    __truediv__, __rtruediv__, __itruediv__ = _operator("div")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operator("floor_divide")
    __mod__, __rmod__, __imod__ = _operator("remainder")
    __pow__, __rpow__, __ipow__ = _operator("power")
    __and__, __rand__, __iand__ = _operator("bitwise_and")
    __or__, __ror__, __ior__ = _operator("bitwise_or")
    __xor__, __rxor__, __ixor__ = _operator("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _operator("bitwise_left_shift")
    __rshift__, __rrshift__, __irshift__ = _operator("bitwise_right_shift")
    # torch has no product in place, so `@=` gives a new tensor.
    __matmul__, __rmatmul__, _ = _operator("matmul")
    __imatmul__ = __matmul__
    __lt__, __le__, __gt__, __ge__ = Operators.__lt__, Operators.__le__, Operators.__gt__, Operators.__ge__
    __neg__, __abs__, __invert__ = Operators.__neg__, Operators.__abs__, Operators.__invert__
    T, conj, multiply, dot = Operators.T, Operators.conj, __mul__, __matmul__  # type: ignore[assignment]
    sum, mean, prod, all, any, argmax, argmin = map(
        _reduction, ("sum", "mean", "prod", "all", "any", "argmax", "argmin")
    )
    cumsum, cumprod = _scan("cumsum"), _scan("cumprod")
    max, min, nonzero, repeat, sort, std, var = map(_refused, ("max", "min", "nonzero", "repeat", "sort", "std", "var"))

    def __eq__(self, other: Any) -> Any:
        return NotImplemented if other is None else self._apply("eq", self, other)

    def __ne__(self, other: Any) -> Any:
        return NotImplemented if other is None else self._apply("ne", self, other)

    def __pos__(self) -> Any:
        return self

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        # `ndarray + placeholder` arrives here, and must give what `placeholder + ndarray` does.
        is_operator = method == "__call__" and not options and ufunc.__name__ in OPERATOR_UFUNCS
        return (Operators if is_operator else NumPyMethods).__array_ufunc__(self, ufunc, method, *operands, **options)

    def argsort(self, dim: int = -1, descending: bool = False, *, stable: bool = True, axis: int | None = None) -> Any:
        return self._apply("sort", self, dim=dim if axis is None else axis, descending=descending)[1]

    def clip(self, min: Any = None, max: Any = None) -> Any:
        x = self if min is None else self._apply("clamp_min", self, min)
        return x._copy() if max is None else self._apply("clamp_max", x, max)

    def flatten(self, start_dim: Any = 0, end_dim: int = -1, *, order: str = "C") -> Any:  # type: ignore[override]
        is_numpy = isinstance(start_dim, str) or order != "C"
        return super().flatten(start_dim, order=order) if is_numpy else _flattened(self, start_dim, end_dim)

    def squeeze(self, dim: Dims = None, *, axis: Dims = None) -> Any:
        dim = axis if dim is None else dim
        dims = range(self.ndim) if dim is None else [dim] if isinstance(dim, int) else dim
        dropped = [read_axis(each, max(self.ndim, 1)) for each in dims]
        return self._reshape(tuple([n for d, n in enumerate(self.shape) if n != 1 or d not in dropped]))

    def trace(self, *args: Any, **options: Any) -> Any:
        return self.diagonal(*args, **options).sum(-1)

    def transpose(self, *axes: Any, **dims: int) -> Any:
        """Swaps two dims, as in torch. Any other number of dims is the new order, as in NumPy."""
        is_swap = len(axes) + len(dims) == 2
        return Operators.transpose(self, *axes, **dims) if is_swap else NumPyMethods.transpose(self, *axes)
