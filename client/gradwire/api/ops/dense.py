"""Dense ops, which let a whole step stay on the server. Each means what it does in torch."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, Literal

from gradwire.api.ops.base import OpGroup, T, Tensor, check_element, composed, operand_spec, refusal, type_argument
from gradwire_protos.ir.dtypes import Number


class DenseOps(OpGroup):
    def matmul(self, a: T, b: T) -> T:
        """`a @ b`, as in torch. With a sparse operand it is `sparse.mm`."""
        return self._apply("matmul", a, b)

    def einsum(self, equation: str, *operands: T | Sequence[T]) -> T:
        """Einstein summation over one or two operands."""
        listed = operands[0] if len(operands) == 1 and isinstance(operands[0], list | tuple) else operands
        return self._apply("einsum", *listed, equation=equation)

    def exp(self, x: T) -> T:
        """The exponential of each value."""
        return self._apply("exp", x)

    def log(self, x: T) -> T:
        """The natural logarithm of each value."""
        return self._apply("log", x)

    def gelu(self, x: T, approximate: Literal["none", "tanh"] = "none") -> T:
        """The Gaussian error linear unit, exact or by its "tanh" approximation."""
        return self._apply("gelu", x, approximate=approximate)

    def leaky_relu(self, x: T, negative_slope: float = 0.01) -> T:
        """Each value, times `negative_slope` where it is not positive."""
        return self._apply("leaky_relu", x, negative_slope=negative_slope)

    def real(self, x: T) -> T:
        """The real part of each value."""
        return self._apply("real", x)

    def imag(self, x: T) -> T:
        """The imaginary part of each complex value."""
        return self._apply("imag", x)

    def isnan(self, x: T) -> T:
        """Where `x` is NaN. A sparse `x` gives bools on its pattern."""
        return self._apply("isnan", x)

    def eq(self, x: T | Number, y: T | Number) -> T:
        """`x == y`."""
        return self._apply("eq", x, y)

    def ne(self, x: T | Number, y: T | Number) -> T:
        """`x != y`."""
        return self._apply("ne", x, y)

    def lt(self, x: T | Number, y: T | Number) -> T:
        """`x < y`."""
        return self._apply("lt", x, y)

    def le(self, x: T | Number, y: T | Number) -> T:
        """`x <= y`."""
        return self._apply("le", x, y)

    def gt(self, x: T | Number, y: T | Number) -> T:
        """`x > y`."""
        return self._apply("gt", x, y)

    def ge(self, x: T | Number, y: T | Number) -> T:
        """`x >= y`."""
        return self._apply("ge", x, y)

    def bitwise_and(self, x: T | Number, y: T | Number) -> T:
        """`x & y`."""
        return self._apply("bitwise_and", x, y)

    def bitwise_or(self, x: T | Number, y: T | Number) -> T:
        """`x | y`."""
        return self._apply("bitwise_or", x, y)

    def bitwise_not(self, x: T) -> T:
        """`~x`."""
        return self._apply("bitwise_not", x)

    def where(self, condition: Tensor, x: T | Number, y: T | Number) -> T:
        """`x` where `condition` holds, and `y` elsewhere."""
        for tensor, number in ((x, y), (y, x)):
            # A float would promote integers, but an int keeps their type, and would wrap round.
            if type(number) is int and not isinstance(tensor, int | float | complex):
                check_element("where", tensor, number)
        return self._apply("where", condition, x, y)

    def to(self, x: T, dtype: Any) -> T:
        """`x` converted to `dtype`, which may be a NumPy type, a torch type or a name."""
        return self._apply("to", x, dtype=type_argument("to", x, dtype))

    def sign(self, x: T) -> T:
        """-1, 0 or 1 for each real value. `sgn` takes complex ones too."""
        if operand_spec("sign", x).dtype.is_complex:
            raise refusal("sign", x, "x must be real; sgn takes complex values")
        return self._apply("sgn", x)

    def square(self, x: T) -> T:
        """Each value times itself."""
        return self._apply("pow", x, p=2)

    @composed
    def clamp(self, x: T, min: T | Number | None = None, max: T | Number | None = None) -> T:
        """Each value limited to the range from `min` to `max`. If `min` is above `max`, the result is `max`.

        For a sparse `x`, the bounds must be numbers with `min <= 0 <= max`, so that zeros stay zero.
        """
        if min is None and max is None:
            raise refusal("clamp", x, "min or max must be given")
        if operand_spec("clamp", x).is_sparse:
            low, high = (0 if bound is None else bound for bound in (min, max))
            if not (isinstance(low, Real) and isinstance(high, Real) and float(low) <= 0 <= float(high)):
                raise refusal("clamp", x, "the bounds must be numbers with min <= 0 <= max, so that zeros stay zero")
            return self._apply("sparse.with_values", x, self.clamp(self._apply("sparse.values", x), min, max))
        raised = x if min is None else self._apply("clamp_min", x, min)
        return raised if max is None else self._apply("clamp_max", raised, max)

    def softmax(self, x: T, dim: int, dtype: Any = None) -> T:
        """The exponentials of `x`, scaled to add up to 1 along `dim`. With `dtype`, `x` is converted first."""
        return self._in_type("softmax", x, dtype, dim=dim)

    def log_softmax(self, x: T, dim: int, dtype: Any = None) -> T:
        """The logarithm of `softmax`."""
        return self._in_type("log_softmax", x, dtype, dim=dim)
