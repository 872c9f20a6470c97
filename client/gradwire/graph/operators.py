"""The operators and methods that pins share with the placeholders of torch tensors. They promote as torch does."""

from collections.abc import Sequence
from typing import Any, NoReturn

from gradwire.graph.symbolic import Symbolic
from gradwire.local import dense, readers, trees

# The ufuncs that NumPy calls for `array + pin` and the like.
OPERATOR_UFUNCS = {
    "add": "add",
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "matmul": "matmul",
    "bitwise_and": "bitwise_and",
    "bitwise_or": "bitwise_or",
    "equal": "eq",
    "not_equal": "ne",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
}


class LinearOperator:
    """What `scipy.sparse.linalg.aslinearoperator` looks for. Each product costs SciPy a round trip."""

    def matvec(self: Any, x: Any) -> Any:
        return self @ x

    def rmatvec(self: Any, x: Any) -> Any:
        """The product with the conjugate transpose, which is never built."""
        return (x.conj().T @ self).conj().T

    matmat, rmatmat = matvec, rmatvec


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

    def __add__(self, other: Any) -> Any:
        return self._apply("add", self, other)

    def __radd__(self, other: Any) -> Any:
        return self._apply("add", other, self)

    def __sub__(self, other: Any) -> Any:
        return self._apply("sub", self, other)

    def __rsub__(self, other: Any) -> Any:
        return self._apply("sub", other, self)

    def __mul__(self, other: Any) -> Any:
        return self._apply("mul", self, other)

    def __rmul__(self, other: Any) -> Any:
        return self._apply("mul", other, self)

    def __truediv__(self, other: Any) -> Any:
        return self._apply("div", self, other)

    def __rtruediv__(self, other: Any) -> Any:
        return self._apply("div", other, self)

    def __matmul__(self, other: Any) -> Any:
        return self._apply("matmul", self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return self._apply("matmul", other, self)

    def __and__(self, other: Any) -> Any:
        return self._apply("bitwise_and", self, other)

    def __rand__(self, other: Any) -> Any:
        return self._apply("bitwise_and", other, self)

    def __or__(self, other: Any) -> Any:
        return self._apply("bitwise_or", self, other)

    def __ror__(self, other: Any) -> Any:
        return self._apply("bitwise_or", other, self)

    def __eq__(self, other: Any) -> Any:
        return self._apply("eq", self, other)

    def __ne__(self, other: Any) -> Any:
        return self._apply("ne", self, other)

    def __lt__(self, other: Any) -> Any:
        return self._apply("lt", self, other)

    def __le__(self, other: Any) -> Any:
        return self._apply("le", self, other)

    def __gt__(self, other: Any) -> Any:
        return self._apply("gt", self, other)

    def __ge__(self, other: Any) -> Any:
        return self._apply("ge", self, other)

    def __neg__(self) -> Any:
        return self._apply("neg", self)

    def __abs__(self) -> Any:
        return self._apply("abs", self)

    def __invert__(self) -> Any:
        return self._apply("bitwise_not", self)

    def abs(self) -> Any:
        return self._apply("abs", self)

    def conj(self) -> Any:
        return self._apply("conj", self)

    def exp(self) -> Any:
        return self._apply("exp", self)

    def log(self) -> Any:
        return self._apply("log", self)

    def relu(self) -> Any:
        return self._apply("relu", self)

    def sqrt(self) -> Any:
        return self._apply("sqrt", self)

    def tanh(self) -> Any:
        return self._apply("tanh", self)

    def t(self) -> Any:
        return self._view("t")

    def to_dense(self) -> Any:
        return self._apply("to_dense", self)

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
