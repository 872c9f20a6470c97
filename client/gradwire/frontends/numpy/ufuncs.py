"""NumPy's ufuncs as ops. NumPy itself says which types a call computes in, so the promotion is exactly its own."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from math import inf, pi
from typing import Any, NamedTuple

import numpy as np

from gradwire.frontends.numpy.recording import (
    NUMBERS,
    ArrayLike,
    apply,
    as_result,
    cast,
    comparable,
    from_comparable,
    lift,
    numpy_type,
    read_type,
    recorder_of,
    summable,
)
from gradwire.graph import sites
from gradwire.graph.journal import Journal
from gradwire.graph.recorder import current_trace
from gradwire.graph.symbolic import Symbolic
from gradwire.local.operand import NUMPY
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.dtypes import Category, DType
from gradwire_protos.ir.program import Apply
from gradwire_protos.ops import OPS

# Its operands are arrays of one type, and numbers that fit that type. At least one is an array.
Steps = Callable[..., Symbolic]

_SAME_NAME = """add sin cos tan sinh cosh tanh exp exp2 expm1 log log1p log2 log10 sqrt hypot copysign logaddexp
    nextafter maximum minimum fmax fmin isnan isinf isfinite signbit logical_and logical_or logical_xor logical_not
    bitwise_and bitwise_or bitwise_xor matmul"""
_COMPARISONS = {
    "equal": "eq",
    "not_equal": "ne",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
}
# The ufuncs that are one op, by NumPy's name.
_OPS = {
    **{name: name for name in _SAME_NAME.split()},
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
    **_COMPARISONS,
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "negative": "neg",
    "absolute": "abs",
    "fabs": "abs",
    "conjugate": "conj",
    "invert": "bitwise_not",
    "left_shift": "bitwise_left_shift",
    "right_shift": "bitwise_right_shift",
}
# Other functions of a sparse array would have to store every position.
_KEEP_ZERO = frozenset("sin tan arcsin arctan sinh arcsinh arctanh expm1 log1p sign ceil floor trunc rint".split())  # noqa: SIM905


def _type_among(*operands: Any) -> DType:
    return next(x._spec.dtype for x in operands if isinstance(x, Symbolic))


def _rounded(name: str, x: Symbolic) -> Symbolic:
    if x._spec.dtype.is_complex:
        return apply("complex", apply(name, apply("real", x)), apply(name, apply("imag", x)))
    return apply(name, x) if x._spec.dtype.is_inexact else x._copy()


def _sign(x: Symbolic) -> Symbolic:
    signs = apply("sgn", x)
    return apply("where", apply("isnan", x), x, signs) if x._spec.dtype.category is Category.FLOAT else signs


def _power(x: Any, y: Any) -> Symbolic:
    return apply("power", x, y) if isinstance(y, Symbolic) else apply("pow", x, p=y)


def _divided(name: str, x: Any, y: Any) -> Symbolic:
    """An integer divided by 0 gives 0 in NumPy, where the op would refuse."""
    if _type_among(x, y).is_inexact:
        return apply(name, x, y)
    if not isinstance(y, Symbolic):
        return apply(name, x, y) if y else apply("mul", x, 0)
    is_zero = apply("eq", y, 0)
    return apply("where", is_zero, 0, apply(name, x, apply("where", is_zero, 1, y)))


def _reciprocal(x: Symbolic) -> Symbolic:
    return apply("reciprocal", x) if x._spec.dtype.is_inexact else _divided("trunc_divide", 1, x)


_STEPS: dict[str, Steps] = {
    **{name: partial(apply, op) for name, op in _OPS.items()},
    **{name: partial(_rounded, name) for name in ("ceil", "floor", "trunc")},
    **{name: partial(_divided, name) for name in ("floor_divide", "remainder", "fmod")},
    **dict.fromkeys(("radians", "deg2rad"), lambda x: apply("mul", x, pi / 180)),
    **dict.fromkeys(("degrees", "rad2deg"), lambda x: apply("mul", x, 180 / pi)),
    **dict.fromkeys(("power", "float_power"), _power),
    "rint": partial(_rounded, "round"),
    "positive": Symbolic._copy,
    "square": lambda x: apply("mul", x, x),
    "sign": _sign,
    "reciprocal": _reciprocal,
    "cbrt": lambda x: apply("copysign", apply("pow", apply("abs", x), p=1 / 3), x),
}


def _shifted_right(bits: Symbolic, count: Any) -> Symbolic:
    """Shifts zeros into an int64, as into a uint64."""
    kept = apply("bitwise_not", apply("bitwise_left_shift", apply("bitwise_right_shift", -(2**63), count), 1))
    return apply("bitwise_and", apply("bitwise_right_shift", bits, count), kept)


def _unsigned_quotient(x: Symbolic, y: Symbolic) -> Symbolic:
    """Halving the dividend makes it fit int64, and leaves the quotient too small by 1 at most."""
    top, bottom = summable(x), summable(y)
    half = apply("bitwise_and", apply("bitwise_right_shift", top, 1), 2**63 - 1)
    guess = apply("where", apply("lt", bottom, 0), 0, apply("mul", _divided("floor_divide", half, bottom), 2))
    rest = cast(apply("sub", top, apply("mul", guess, bottom)), dtypes.UINT64)
    is_short = apply("bitwise_and", apply("ge", comparable(rest), comparable(y)), apply("ne", bottom, 0))
    return apply("add", guess, is_short)


def _on_uint64(name: str, *operands: Symbolic) -> Symbolic:
    """The server has no arithmetic of this type, so it works on the same bits as int64."""
    if name in _COMPARISONS:
        return _STEPS[name](*map(comparable, operands))
    if name in ("maximum", "minimum", "fmax", "fmin"):
        return from_comparable(_STEPS[name](*map(comparable, operands)), dtypes.UINT64)
    if name == "floor_divide":
        return _unsigned_quotient(*operands)
    bits = list(map(summable, operands))
    if name in ("remainder", "fmod"):
        rest = apply("sub", bits[0], apply("mul", _unsigned_quotient(*operands), bits[1]))
        return apply("where", apply("eq", bits[1], 0), 0, rest)
    if name == "right_shift":
        return _shifted_right(*bits)
    if name in ("sign", "reciprocal"):
        return apply("ne", bits[0], 0) if name == "sign" else apply("eq", bits[0], 1)
    return operands[0]._copy() if name == "absolute" else _STEPS[name](*bits)


class _Loop(NamedTuple):
    """How a ufunc is computed for operands of given types."""

    operands: tuple[DType, ...]
    result: DType
    steps: Steps
    # Set where the steps are this one node.
    node: Apply | None
    # Makes a number fit the operands' type. None where it has to become an array.
    convert: Callable[[Any], Any] | None


@cache
def _range_of(dtype: DType) -> range:
    bounds = np.iinfo(dtype.storage)
    return range(bounds.min, bounds.max + 1)


def _is_beyond(number: Any, dtype: DType) -> bool:
    return dtype.category is Category.INTEGER and int(number) not in _range_of(dtype)


def _integer_within(dtype: DType, number: Any) -> int:
    if _is_beyond(number, dtype):
        raise OverflowError(f"the Python integer {number} is out of bounds for {dtype}")
    return int(number)


def _converter(name: str, dtype: DType) -> Callable[[Any], Any] | None:
    if dtype in (dtypes.UINT64, dtypes.FLOAT16) or name == "matmul":
        return None
    return partial(_integer_within, dtype) if dtype.category is Category.INTEGER else NUMBERS[dtype.category]


@lru_cache(4096)
def _loop_for(ufunc: np.ufunc, given: tuple[Any, ...]) -> _Loop:
    """`given` has a type of ours for each array, and Python's own for each number."""
    name = ufunc.__name__
    known = (numpy_type(x) if isinstance(x, DType) else np.dtype(bool) if x is bool else x for x in given)
    *operands, result = map(read_type, ufunc.resolve_dtypes((*known, None)))
    if set(operands) == {dtypes.UINT64}:
        return _Loop(tuple(operands), result, partial(_on_uint64, name), None, None)
    op = OPS[_OPS[name]] if name in _OPS else None
    node = Apply(op, (), op.bind({}), True) if op else None
    return _Loop(tuple(operands), result, _STEPS[name], node, _converter(name, operands[0]))


def is_known(ufunc: Any) -> bool:
    return ufunc.__name__ in _STEPS and getattr(np, ufunc.__name__, None) is ufunc


def call(ufunc: np.ufunc, *arguments: ArrayLike) -> Symbolic:
    """Most calls are one node on dense Arrays of one type and numbers. Loops are made of those, so they go first."""
    journal: Journal | None = None
    dtype: DType | None = None
    given: list[Any] = []
    for x in arguments:
        if (kind := type(x)) in NUMBERS:
            given.append(kind)
        elif Symbolic in kind.__mro__ and not (spec := x._spec).is_sparse and dtype in (None, spec.dtype):
            recorder, dtype = x._cell.ref.recorder, spec.dtype
            if type(recorder) is not Journal or journal not in (None, recorder):
                break
            journal = recorder
            given.append(dtype)
        else:
            break
    else:
        loop = _loop_for(ufunc, tuple(given))
        # An integer type has numbers beyond its range, which take more care.
        fits = loop.operands[0] is dtype and (dtype.is_inexact or given == [dtype] * len(given))
        if journal and fits and loop.node and loop.convert and not current_trace.get():
            refs = [(journal.lift_number(loop.convert(x)) if type(x) in NUMBERS else x)._ref() for x in arguments]
            (ref,) = journal.record(loop.node, refs, sites.caller())
            return as_result(cast(journal.wrap(ref, NUMPY), loop.result))
    return _call_in_general(ufunc, arguments)


def _call_in_general(ufunc: np.ufunc, arguments: Sequence[ArrayLike]) -> Symbolic:
    recorder = recorder_of(arguments)
    operands = list(arguments)
    given: list[Any] = []
    has_array = False
    for position, x in enumerate(arguments):
        if type(x) in NUMBERS:
            given.append(type(x))
        elif isinstance(x, np.generic):
            given.append(read_type(x.dtype))
        else:
            operands[position] = x = lift(recorder, x)
            has_array = True
            given.append(x._spec.dtype)
    loop = _loop_for(ufunc, tuple(given))
    for position, (x, dtype) in enumerate(zip(operands, loop.operands, strict=True)):
        if isinstance(x, Symbolic):
            if given[position] is not dtype:
                operands[position] = cast(x, dtype)
        elif ufunc.__name__ in _COMPARISONS and _is_beyond(x, dtype):
            # All values of the type lie on one side of such a number, as they do of an infinity.
            return call(ufunc, *[(inf if x > 0 else -inf) if each is x else each for each in arguments])
        elif loop.convert and has_array:
            operands[position] = loop.convert(x)
        else:
            operands[position] = lift(recorder, np.asarray(x, numpy_type(dtype)))
    if ufunc.__name__ in _KEEP_ZERO and operands[0]._spec.is_sparse:
        result = apply("sparse.with_values", operands[0], loop.steps(apply("sparse.values", operands[0])))
    else:
        result = loop.steps(*operands)
    return as_result(result if result._spec.dtype is loop.result else cast(result, loop.result))


def write(out: Symbolic, result: Symbolic, casting: Any = "same_kind") -> Symbolic:
    """Puts a result where `out=` or an in-place operator wants it."""
    own, found = out._spec, result._spec
    if found.dtype is not own.dtype and not np.can_cast(numpy_type(found.dtype), numpy_type(own.dtype), casting):
        raise TypeError(f"a result of {found.dtype} cannot be written to an array of {own.dtype}; astype converts it")
    out._assign(result)
    return out
