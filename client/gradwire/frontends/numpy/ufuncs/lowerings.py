"""The ops that each of NumPy's ufuncs is lowered to, once its operands have one type."""

from collections.abc import Callable
from functools import partial
from math import pi
from typing import Any

from gradwire.frontends.numpy.core.primitives import apply
from gradwire.frontends.numpy.ufuncs import floats
from gradwire.graph.symbolic import Symbolic
from gradwire_protos.ir.dtypes import Category, DType

# Records a ufunc. Its operands are arrays of one type, and numbers that fit that type. At least one is an array.
Lowering = Callable[..., Symbolic]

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
_SAME_NAME = """sin cos tan sinh cosh tanh exp exp2 expm1 log log1p log2 log10 sqrt hypot copysign logaddexp
    nextafter maximum minimum fmax fmin isnan isinf isfinite signbit logical_and logical_or logical_xor logical_not
    bitwise_xor"""
COMPARISONS = frozenset(("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"))
# The ufuncs that are one op, by NumPy's name.
OP_NAMES = {
    **OPERATOR_UFUNCS,
    **{name: name for name in _SAME_NAME.split()},
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
    "negative": "neg",
    "absolute": "abs",
    "fabs": "abs",
    "conjugate": "conj",
    "invert": "bitwise_not",
    "left_shift": "bitwise_left_shift",
    "right_shift": "bitwise_right_shift",
}
# The ufuncs that SciPy's sparse classes have as methods.
_KEEPING_ZERO = """sin tan arcsin arctan sinh tanh arcsinh arctanh expm1 log1p sqrt sign ceil floor trunc rint deg2rad
    rad2deg"""
SCIPY_METHODS = frozenset(_KEEPING_ZERO.split())


def _type_among(*operands: Any) -> DType:
    return next(x._spec.dtype for x in operands if isinstance(x, Symbolic))


def _on_stored_values(lowering: Lowering, x: Symbolic) -> Symbolic:
    """For a lowering that maps zero to zero, but takes only dense operands."""
    return apply("sparse.with_values", x, lowering(apply("sparse.values", x))) if x._spec.is_sparse else lowering(x)


def _rounded(name: str, x: Symbolic) -> Symbolic:
    if x._spec.dtype.is_complex:
        return _on_stored_values(lambda z: apply("complex", *[apply(name, apply(of, z)) for of in ("real", "imag")]), x)
    return apply(name, x) if x._spec.dtype.is_inexact else x._copy()


def _sign(x: Symbolic) -> Symbolic:
    if x._spec.dtype.category is not Category.FLOAT:
        return apply("sgn", x)
    return _on_stored_values(lambda real: apply("where", apply("isnan", real), real, apply("sgn", real)), x)


def _power(x: Any, y: Any) -> Symbolic:
    # For the number -0.5, torch takes the reciprocal of a root, which is NaN at -inf and negative at -0.
    return apply("power", x, y) if isinstance(y, Symbolic) or y == -0.5 else apply("pow", x, p=y)


def divided(name: str, x: Any, y: Any) -> Symbolic:
    """An integer divided by 0 gives 0 in NumPy, where the op would refuse."""
    if _type_among(x, y).is_inexact:
        return apply(name, x, y)
    if not isinstance(y, Symbolic):
        return apply(name, x, y) if y else apply("mul", x, 0)
    is_zero = apply("eq", y, 0)
    return apply("where", is_zero, 0, apply(name, x, apply("where", is_zero, 1, y)))


def _reciprocal(x: Symbolic) -> Symbolic:
    return apply("reciprocal", x) if x._spec.dtype.is_inexact else divided("trunc_divide", 1, x)


LOWERINGS: dict[str, Lowering] = {
    **{name: partial(apply, op) for name, op in OP_NAMES.items()},
    **{name: partial(_rounded, name) for name in ("ceil", "floor", "trunc")},
    **{name: partial(divided, name) for name in ("floor_divide", "remainder", "fmod")},
    **dict.fromkeys(("radians", "deg2rad"), lambda x: apply("mul", x, pi / 180)),
    **dict.fromkeys(("degrees", "rad2deg"), lambda x: apply("mul", x, 180 / pi)),
    **dict.fromkeys(("power", "float_power"), _power),
    **floats.LOWERINGS,
    "rint": partial(_rounded, "round"),
    "positive": Symbolic._copy,
    "square": lambda x: apply("mul", x, x),
    "sign": _sign,
    "reciprocal": _reciprocal,
    "cbrt": lambda x: apply("copysign", apply("pow", apply("abs", x), p=1 / 3), x),
}
