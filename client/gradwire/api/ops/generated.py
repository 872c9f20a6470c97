"""The methods that are one op and nothing more. `make generate` writes this file from the ops' records."""

from gradwire.api.ops.base import Dims, OpGroup, T, reduced
from gradwire_protos.ir.dtypes import Number


class GeneratedOps(OpGroup):
    def acos(self, x: T) -> T:
        """The inverse cosine of each value."""
        return self._apply("acos", x)

    def acosh(self, x: T) -> T:
        """The inverse hyperbolic cosine of each value."""
        return self._apply("acosh", x)

    def all(
        self, x: T, dim: Dims | None = None, keepdim: bool = False, *, axis: Dims | None = None, keepdims: bool = False
    ) -> T:
        """Whether no value over `dim`, or at all, is zero."""
        return self._apply("all", x, **reduced("all", x, dim, keepdim, axis, keepdims))

    def amax(
        self, x: T, dim: Dims | None = None, keepdim: bool = False, *, axis: Dims | None = None, keepdims: bool = False
    ) -> T:
        """The largest value over `dim`, or over everything. Ties share the gradient."""
        return self._apply("amax", x, **reduced("amax", x, dim, keepdim, axis, keepdims))

    def amin(
        self, x: T, dim: Dims | None = None, keepdim: bool = False, *, axis: Dims | None = None, keepdims: bool = False
    ) -> T:
        """The smallest value over `dim`, or over everything. Ties share the gradient."""
        return self._apply("amin", x, **reduced("amin", x, dim, keepdim, axis, keepdims))

    def angle(self, x: T) -> T:
        """The phase of each value, in radians."""
        return self._apply("angle", x)

    def any(
        self, x: T, dim: Dims | None = None, keepdim: bool = False, *, axis: Dims | None = None, keepdims: bool = False
    ) -> T:
        """Whether any value over `dim`, or at all, is not zero."""
        return self._apply("any", x, **reduced("any", x, dim, keepdim, axis, keepdims))

    def argmax(
        self, x: T, dim: Dims | None = None, keepdim: bool = False, *, axis: Dims | None = None, keepdims: bool = False
    ) -> T:
        """The first position of the largest value, counted row-major within the reduced dims."""
        return self._apply("argmax", x, **reduced("argmax", x, dim, keepdim, axis, keepdims))

    def argmin(
        self, x: T, dim: Dims | None = None, keepdim: bool = False, *, axis: Dims | None = None, keepdims: bool = False
    ) -> T:
        """The first position of the smallest value, counted row-major within the reduced dims."""
        return self._apply("argmin", x, **reduced("argmin", x, dim, keepdim, axis, keepdims))

    def asin(self, x: T) -> T:
        """The inverse sine of each value."""
        return self._apply("asin", x)

    def asinh(self, x: T) -> T:
        """The inverse hyperbolic sine of each value."""
        return self._apply("asinh", x)

    def atan(self, x: T) -> T:
        """The inverse tangent of each value."""
        return self._apply("atan", x)

    def atan2(self, x: T | Number, y: T | Number) -> T:
        """The angle of the point whose ordinate is `x` and whose abscissa is `y`."""
        return self._apply("atan2", x, y)

    def atanh(self, x: T) -> T:
        """The inverse hyperbolic tangent of each value."""
        return self._apply("atanh", x)

    def bitwise_left_shift(self, x: T | Number, y: T | Number) -> T:
        """`x << y`."""
        return self._apply("bitwise_left_shift", x, y)

    def bitwise_right_shift(self, x: T | Number, y: T | Number) -> T:
        """`x >> y`."""
        return self._apply("bitwise_right_shift", x, y)

    def bitwise_xor(self, x: T | Number, y: T | Number) -> T:
        """`x ^ y`."""
        return self._apply("bitwise_xor", x, y)

    def ceil(self, x: T) -> T:
        """Each value rounded up."""
        return self._apply("ceil", x)

    def clamp_max(self, x: T | Number, y: T | Number) -> T:
        """`x`, but at most `y`. A tie gives the gradient to `x`."""
        return self._apply("clamp_max", x, y)

    def clamp_min(self, x: T | Number, y: T | Number) -> T:
        """`x`, but at least `y`. A tie gives the gradient to `x`."""
        return self._apply("clamp_min", x, y)

    def complex(self, real: T | Number, imag: T | Number) -> T:
        """The complex numbers of these parts."""
        return self._apply("complex", real, imag)

    def copysign(self, x: T | Number, y: T | Number) -> T:
        """The magnitude of `x` with the sign of `y`."""
        return self._apply("copysign", x, y)

    def cos(self, x: T) -> T:
        """The cosine of each value."""
        return self._apply("cos", x)

    def cosh(self, x: T) -> T:
        """The hyperbolic cosine of each value."""
        return self._apply("cosh", x)

    def deg2rad(self, x: T) -> T:
        """Each angle in degrees, as radians."""
        return self._apply("deg2rad", x)

    def diagonal(self, x: T, offset: int = 0, dim1: int = 0, dim2: int = 1) -> T:
        """The diagonal of two dims, as a last dim."""
        return self._apply("diagonal", x, offset=offset, dim1=dim1, dim2=dim2)

    def digamma(self, x: T) -> T:
        """The derivative of `lgamma`."""
        return self._apply("digamma", x)

    def erf(self, x: T) -> T:
        """The error function of each value."""
        return self._apply("erf", x)

    def erfc(self, x: T) -> T:
        """`1 - erf(x)`, accurate for large `x`."""
        return self._apply("erfc", x)

    def erfinv(self, x: T) -> T:
        """The inverse error function of each value."""
        return self._apply("erfinv", x)

    def exp2(self, x: T) -> T:
        """2 to the power of each value."""
        return self._apply("exp2", x)

    def expm1(self, x: T) -> T:
        """`exp(x) - 1`, accurate near 0."""
        return self._apply("expm1", x)

    def floor(self, x: T) -> T:
        """Each value rounded down."""
        return self._apply("floor", x)

    def floor_divide(self, x: T | Number, y: T | Number) -> T:
        """`x // y`. An integer divisor of 0 is refused."""
        return self._apply("floor_divide", x, y)

    def fmax(self, x: T | Number, y: T | Number) -> T:
        """The larger of each pair, passing over NaN. A tie gives the gradient to `x`."""
        return self._apply("fmax", x, y)

    def fmin(self, x: T | Number, y: T | Number) -> T:
        """The smaller of each pair, passing over NaN. A tie gives the gradient to `x`."""
        return self._apply("fmin", x, y)

    def fmod(self, x: T | Number, y: T | Number) -> T:
        """The remainder that has the sign of `x`. An integer divisor of 0 is refused."""
        return self._apply("fmod", x, y)

    def frac(self, x: T) -> T:
        """`x - trunc(x)`."""
        return self._apply("frac", x)

    def hypot(self, x: T | Number, y: T | Number) -> T:
        """`sqrt(x**2 + y**2)`, without overflow."""
        return self._apply("hypot", x, y)

    def isfinite(self, x: T) -> T:
        """Where `x` is neither infinite nor NaN."""
        return self._apply("isfinite", x)

    def isinf(self, x: T) -> T:
        """Where `x` is infinite."""
        return self._apply("isinf", x)

    def isneginf(self, x: T) -> T:
        """Where `x` is negative infinity."""
        return self._apply("isneginf", x)

    def isposinf(self, x: T) -> T:
        """Where `x` is positive infinity."""
        return self._apply("isposinf", x)

    def lgamma(self, x: T) -> T:
        """The logarithm of the gamma function's magnitude."""
        return self._apply("lgamma", x)

    def log10(self, x: T) -> T:
        """The logarithm of each value to base 10."""
        return self._apply("log10", x)

    def log1p(self, x: T) -> T:
        """`log(1 + x)`, accurate near 0."""
        return self._apply("log1p", x)

    def log2(self, x: T) -> T:
        """The logarithm of each value to base 2."""
        return self._apply("log2", x)

    def logaddexp(self, x: T | Number, y: T | Number) -> T:
        """`log(exp(x) + exp(y))`, without overflow."""
        return self._apply("logaddexp", x, y)

    def logical_and(self, x: T | Number, y: T | Number) -> T:
        """Where neither `x` nor `y` is zero."""
        return self._apply("logical_and", x, y)

    def logical_not(self, x: T) -> T:
        """Where `x` is zero."""
        return self._apply("logical_not", x)

    def logical_or(self, x: T | Number, y: T | Number) -> T:
        """Where `x` or `y` is not zero."""
        return self._apply("logical_or", x, y)

    def logical_xor(self, x: T | Number, y: T | Number) -> T:
        """Where exactly one of `x` and `y` is zero."""
        return self._apply("logical_xor", x, y)

    def logsumexp(
        self, x: T, dim: Dims | None = None, keepdim: bool = False, *, axis: Dims | None = None, keepdims: bool = False
    ) -> T:
        """`log(sum(exp(x)))` over `dim`, or over everything, without overflow."""
        return self._apply("logsumexp", x, **reduced("logsumexp", x, dim, keepdim, axis, keepdims))

    def maximum(self, x: T | Number, y: T | Number) -> T:
        """The larger of each pair, or NaN if either is. A tie shares the gradient."""
        return self._apply("maximum", x, y)

    def minimum(self, x: T | Number, y: T | Number) -> T:
        """The smaller of each pair, or NaN if either is. A tie shares the gradient."""
        return self._apply("minimum", x, y)

    def nan_to_num(self, x: T, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> T:
        """`x` with these for NaN and the infinities. None stands for the type's extremes."""
        return self._apply("nan_to_num", x, nan=nan, posinf=posinf, neginf=neginf)

    def nextafter(self, x: T | Number, y: T | Number) -> T:
        """The float next to `x` in the direction of `y`."""
        return self._apply("nextafter", x, y)

    def rad2deg(self, x: T) -> T:
        """Each angle in radians, as degrees."""
        return self._apply("rad2deg", x)

    def reciprocal(self, x: T) -> T:
        """`1 / x`."""
        return self._apply("reciprocal", x)

    def remainder(self, x: T | Number, y: T | Number) -> T:
        """`x % y`, which has the sign of `y`. An integer divisor of 0 is refused."""
        return self._apply("remainder", x, y)

    def round(self, x: T, decimals: int = 0) -> T:
        """Each value rounded to `decimals` places, with halves to even."""
        return self._apply("round", x, decimals=decimals)

    def rsqrt(self, x: T) -> T:
        """`1 / sqrt(x)`."""
        return self._apply("rsqrt", x)

    def sgn(self, x: T) -> T:
        """`x / abs(x)`, and 0 at 0."""
        return self._apply("sgn", x)

    def sigmoid(self, x: T) -> T:
        """`1 / (1 + exp(-x))`."""
        return self._apply("sigmoid", x)

    def signbit(self, x: T) -> T:
        """Where the sign of `x` is negative, as that of -0.0 is."""
        return self._apply("signbit", x)

    def sin(self, x: T) -> T:
        """The sine of each value."""
        return self._apply("sin", x)

    def sinh(self, x: T) -> T:
        """The hyperbolic sine of each value."""
        return self._apply("sinh", x)

    def tan(self, x: T) -> T:
        """The tangent of each value."""
        return self._apply("tan", x)

    def tril(self, x: T, diagonal: int = 0) -> T:
        """Each matrix with zeros above its `diagonal`."""
        return self._apply("tril", x, diagonal=diagonal)

    def triu(self, x: T, diagonal: int = 0) -> T:
        """Each matrix with zeros below its `diagonal`."""
        return self._apply("triu", x, diagonal=diagonal)

    def trunc(self, x: T) -> T:
        """Each value rounded toward 0."""
        return self._apply("trunc", x)
