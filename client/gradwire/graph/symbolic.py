"""What pins and placeholders share: they stand for a tensor on the server, and their operators run there."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NoReturn

from gradwire.graph.indexing import read_key
from gradwire.local import dense
from gradwire.local.operand import Kind, Operand
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir.spec import Shape, Spec

# The ufuncs that NumPy calls for `array + pin` and the like.
_OPERATOR_UFUNCS = {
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


class NotLocal(InvalidArgument, TypeError):
    """Being a TypeError, it makes torch's operators give way to our reflected ones."""


class Symbolic(ABC):
    _spec: Spec
    _kind: Kind

    @abstractmethod
    def _apply(self, name: str, *operands: Any, **params: Any) -> Any: ...

    @abstractmethod
    def _to_operand(self) -> Operand: ...

    @classmethod
    @abstractmethod
    def _refuse(cls, use: str) -> NoReturn: ...

    @property
    def shape(self) -> Shape:
        return self._spec.shape

    @property
    def ndim(self) -> int:
        return self._spec.ndim

    @property
    def dtype(self) -> Any:
        """A torch type if this comes from a torch tensor, and otherwise a NumPy type."""
        return dense.native_type(self._spec.dtype, self._kind)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self._spec}>"

    def __hash__(self) -> int:
        return id(self)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a 0-d tensor has no length")
        return self.shape[0]

    def __iter__(self) -> Any:
        return (self[position] for position in range(len(self)))

    def _read(self, *args: Any, **kwargs: Any) -> NoReturn:
        self._refuse("read")

    __array__ = __bool__ = __int__ = __float__ = __complex__ = item = tolist = numpy = _read

    @classmethod
    def __torch_function__(cls, function: Any, *args: Any, **kwargs: Any) -> NoReturn:
        cls._refuse(f"passed to torch's {getattr(function, '__name__', function)}")

    def __array_function__(self, function: Any, *args: Any) -> NoReturn:
        self._refuse(f"passed to NumPy's {function.__name__}")

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        if method != "__call__" or options or ufunc.__name__ not in _OPERATOR_UFUNCS:
            self._refuse(f"passed to NumPy's {ufunc.__name__}")
        return self._apply(_OPERATOR_UFUNCS[ufunc.__name__], *operands)

    def __getitem__(self, key: Any) -> Any:
        starts, counts, steps, shape = read_key(key, self.shape)
        sliced = self._apply("slice", self, starts=starts, counts=counts, steps=steps)
        return sliced if shape == counts else sliced.reshape(shape)

    def __pow__(self, p: Any) -> Any:
        return self._apply("pow", self, p=p)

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
        return self._apply("t", self)

    def to_dense(self) -> Any:
        return self._apply("to_dense", self)

    def detach(self) -> Any:
        return self._apply("detach", self)

    @property
    def real(self) -> Any:
        return self._apply("real", self)

    @property
    def imag(self) -> Any:
        return self._apply("imag", self)

    def sum(self, dim: int | Sequence[int] | None = None, keepdim: bool = False) -> Any:
        return self._apply("sum", self, dim=dim, keepdim=keepdim)

    def mean(self, dim: int | Sequence[int] | None = None, keepdim: bool = False) -> Any:
        return self._apply("mean", self, dim=dim, keepdim=keepdim)

    @property
    def T(self) -> Any:
        return self.t() if self.ndim <= 2 else self.permute(*reversed(range(self.ndim)))

    def transpose(self, dim0: int, dim1: int) -> Any:
        return self._apply("transpose", self, dim0=dim0, dim1=dim1)

    def reshape(self, *shape: Any) -> Any:
        return self._apply("reshape", self, shape=shape[0] if len(shape) == 1 else shape)

    def permute(self, *dims: Any) -> Any:
        return self._apply("permute", self, dims=dims[0] if len(dims) == 1 else dims)

    def to(self, dtype: Any) -> Any:
        return self._apply("to", self, dtype=dense.read_dtype(dtype))

    astype = to
