"""The operators and methods that pins and placeholders share. Their types promote by torch's rules."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from gradwire.frontends.numpy.ufuncs.lowerings import OPERATOR_UFUNCS
from gradwire.graph.symbolic import Symbolic
from gradwire.local import dense, readers, trees

Operator = Callable[[Any, Any], Any]


def forward(name: str) -> Operator:
    return lambda self, other: self._apply(name, self, other)


def reflected(name: str) -> Operator:
    return lambda self, other: self._apply(name, other, self)


def _unary(name: str) -> Callable[[Any], Any]:
    return lambda self: self._apply(name, self)


class Operators(Symbolic):
    __hash__ = Symbolic.__hash__

    def _read(self, *args: Any, **kwargs: Any) -> NoReturn:
        self._refuse("read")

    __array__ = __bool__ = __int__ = __float__ = __complex__ = item = tolist = numpy = _read

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> NoReturn:
        name = getattr(function, "__name__", str(function))
        culprit = next(leaf for leaf in trees.leaves((args, kwargs)) if isinstance(leaf, cls))
        culprit._refuse(f"passed to torch's {name}", name)

    def __array_function__(self, function: Any, *args: Any) -> Any:
        self._refuse(f"passed to NumPy's {function.__name__}", function.__name__)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        if method != "__call__" or options or ufunc.__name__ not in OPERATOR_UFUNCS:
            self._refuse(f"passed to NumPy's {ufunc.__name__}", ufunc.__name__)
        return self._apply(OPERATOR_UFUNCS[ufunc.__name__], *operands)

    def __pow__(self, p: Any) -> Any:
        return self._apply("power", self, p) if readers.is_tensor(p) else self._apply("pow", self, p=p)

    __add__, __radd__ = forward("add"), reflected("add")
    __sub__, __rsub__ = forward("sub"), reflected("sub")
    __mul__, __rmul__ = forward("mul"), reflected("mul")
    __truediv__, __rtruediv__ = forward("div"), reflected("div")
    __matmul__, __rmatmul__ = forward("matmul"), reflected("matmul")
    __and__, __rand__ = forward("bitwise_and"), reflected("bitwise_and")
    __or__, __ror__ = forward("bitwise_or"), reflected("bitwise_or")
    __eq__, __ne__ = forward("eq"), forward("ne")
    __lt__, __le__, __gt__, __ge__ = forward("lt"), forward("le"), forward("gt"), forward("ge")
    __neg__, __abs__, __invert__ = _unary("neg"), _unary("abs"), _unary("bitwise_not")
    abs, conj, exp, log, relu = _unary("abs"), _unary("conj"), _unary("exp"), _unary("log"), _unary("relu")
    sqrt, tanh, to_dense = _unary("sqrt"), _unary("tanh"), _unary("to_dense")
    log1p, expm1, erf, erfinv = _unary("log1p"), _unary("expm1"), _unary("erf"), _unary("erfinv")
    sin, tan, asin, atan = _unary("sin"), _unary("tan"), _unary("asin"), _unary("atan")
    sinh, asinh, atanh, sgn = _unary("sinh"), _unary("asinh"), _unary("atanh"), _unary("sgn")
    floor, ceil, trunc, frac = _unary("floor"), _unary("ceil"), _unary("trunc"), _unary("frac")

    def t(self) -> Any:
        return self._view("t")

    def detach(self) -> Any:
        return self._view("detach")

    @property
    def real(self) -> Any:
        return self._view("real")

    @property
    def imag(self) -> Any:
        return self._view("imag")

    def sum(self, dim: int | Sequence[int] | None = None, keepdim: bool = False) -> Any:
        return self._apply("sum", self, dim=dim, keepdim=keepdim)

    def mean(self, dim: int | Sequence[int] | None = None, keepdim: bool = False) -> Any:
        return self._apply("mean", self, dim=dim, keepdim=keepdim)

    @property
    def T(self) -> Any:
        return self.t() if self.ndim <= 2 else self.permute(*reversed(range(self.ndim)))

    def transpose(self, dim0: int, dim1: int) -> Any:
        return self._view("transpose", dim0=dim0, dim1=dim1)

    def reshape(self, *shape: Any) -> Any:
        return self._reshape(shape[0] if len(shape) == 1 else shape)

    def permute(self, *dims: Any) -> Any:
        return self._view("permute", dims=dims[0] if len(dims) == 1 else dims)

    def to(self, dtype: Any) -> Any:
        return self._apply("to", self, dtype=dense.read_dtype(dtype))

    astype = to
