"""The dense helpers, which let a whole step stay on the server. Each means what it does in torch."""

from collections.abc import Sequence
from typing import Any

from gradwire.api.ops.base import Dims, OpGroup, Tensor, refusal, type_argument
from gradwire_protos.ir.dtypes import Number


class DenseOps(OpGroup):
    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        """`a @ b`, as in torch. With a sparse operand it is `sparse.mm`."""
        return self._apply("matmul", a, b)

    def einsum(self, equation: str, *operands: Tensor) -> Tensor:
        """Einstein summation over one or two operands."""
        if len(operands) == 1 and isinstance(operands[0], list | tuple):
            operands = tuple(operands[0])
        return self._apply("einsum", *operands, equation=equation)

    def reshape(self, x: Tensor, shape: Dims) -> Tensor:
        """The same values in another shape, of which one length may be -1."""
        return self._apply("reshape", x, shape=shape)

    def permute(self, x: Tensor, dims: Sequence[int]) -> Tensor:
        """`x` with its dims in this order."""
        return self._apply("permute", x, dims=dims)

    def cat(self, tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
        """The tensors joined along `dim`."""
        return self._apply("cat", *tensors, dim=dim)

    def pad(self, x: Tensor, pad: Sequence[int], mode: str = "constant", value: Number | None = None) -> Tensor:
        """`x` padded with a constant, by pairs of widths from the last dim backwards. Negative widths crop."""
        if mode != "constant":
            raise refusal("pad", x, f"mode is {mode!r}; expected 'constant', with the constant in value=")
        return self._apply("pad", x, pad=pad, value=value)

    def index_select(self, x: Tensor, dim: int, index: Tensor) -> Tensor:
        """The slices of `x` along `dim` that the vector `index` lists."""
        return self._apply("index_select", x, index, dim=dim)

    def gather(self, x: Tensor, dim: int, index: Tensor) -> Tensor:
        """For each element of `index`, the value of `x` at that position along `dim`."""
        return self._apply("gather", x, index, dim=dim)

    def mean(self, x: Tensor, dim: Dims | None = None, keepdim: bool = False) -> Tensor:
        """The mean over `dim`, or over everything."""
        return self._apply("mean", x, dim=dim, keepdim=keepdim)

    def nansum(self, x: Tensor, dim: Dims | None = None, keepdim: bool = False) -> Tensor:
        """The sum of the values that are not NaN."""
        return self._apply("nansum", x, dim=dim, keepdim=keepdim)

    def nanmean(self, x: Tensor, dim: Dims | None = None, keepdim: bool = False) -> Tensor:
        """The mean of the values that are not NaN."""
        return self._apply("nanmean", x, dim=dim, keepdim=keepdim)

    def exp(self, x: Tensor) -> Tensor:
        """The exponential of each value."""
        return self._apply("exp", x)

    def log(self, x: Tensor) -> Tensor:
        """The natural logarithm of each value."""
        return self._apply("log", x)

    def gelu(self, x: Tensor, approximate: str = "none") -> Tensor:
        """The Gaussian error linear unit, exact or by its "tanh" approximation."""
        return self._apply("gelu", x, approximate=approximate)

    def leaky_relu(self, x: Tensor, negative_slope: float = 0.01) -> Tensor:
        """Each value, times `negative_slope` where it is not positive."""
        return self._apply("leaky_relu", x, negative_slope=negative_slope)

    def log_softmax(self, x: Tensor, dim: int) -> Tensor:
        """The logarithm of the softmax along `dim`."""
        return self._apply("log_softmax", x, dim=dim)

    def real(self, x: Tensor) -> Tensor:
        """The real part of each value."""
        return self._apply("real", x)

    def imag(self, x: Tensor) -> Tensor:
        """The imaginary part of each complex value."""
        return self._apply("imag", x)

    def isnan(self, x: Tensor) -> Tensor:
        """Where `x` is NaN."""
        return self._apply("isnan", x)

    def eq(self, x: Tensor, y: Tensor) -> Tensor:
        """`x == y`."""
        return self._apply("eq", x, y)

    def ne(self, x: Tensor, y: Tensor) -> Tensor:
        """`x != y`."""
        return self._apply("ne", x, y)

    def lt(self, x: Tensor, y: Tensor) -> Tensor:
        """`x < y`."""
        return self._apply("lt", x, y)

    def le(self, x: Tensor, y: Tensor) -> Tensor:
        """`x <= y`."""
        return self._apply("le", x, y)

    def gt(self, x: Tensor, y: Tensor) -> Tensor:
        """`x > y`."""
        return self._apply("gt", x, y)

    def ge(self, x: Tensor, y: Tensor) -> Tensor:
        """`x >= y`."""
        return self._apply("ge", x, y)

    def bitwise_and(self, x: Tensor, y: Tensor) -> Tensor:
        """`x & y`."""
        return self._apply("bitwise_and", x, y)

    def bitwise_or(self, x: Tensor, y: Tensor) -> Tensor:
        """`x | y`."""
        return self._apply("bitwise_or", x, y)

    def bitwise_not(self, x: Tensor) -> Tensor:
        """`~x`."""
        return self._apply("bitwise_not", x)

    def where(self, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
        """`x` where `condition` holds, and `y` elsewhere."""
        return self._apply("where", condition, x, y)

    def to(self, x: Tensor, dtype: Any) -> Tensor:
        """`x` in another value type."""
        return self._apply("to", x, dtype=type_argument("to", x, dtype))
