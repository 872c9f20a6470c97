"""`np.errstate(divide="raise")` and the like, for operators and ufuncs. Under them, each call reads a few flags."""

from typing import Any

import numpy as np

from gradwire.frontends.numpy import ufuncs
from gradwire.frontends.numpy.core.primitives import apply, lifted
from gradwire.graph.refs import current_trace
from gradwire.graph.symbolic import NotLocal, Symbolic
from gradwire.graph.watching import setting
from gradwire.runtime import transfers

_WITH_POLES = (np.divide, np.floor_divide, np.reciprocal, np.log, np.log2, np.log10, np.log1p, np.arctanh)
_MESSAGES = {"divide": "divide by zero", "over": "overflow", "invalid": "invalid value"}


def _is_new(test: str, result: Symbolic, operands: list[Symbolic], is_elementwise: bool) -> Symbolic:
    """Whether the result has a NaN or an infinity that no operand brought."""
    found = apply(test, result)
    for x in operands:
        is_clean = apply("isfinite", x) if test == "isinf" else apply("bitwise_not", apply("isnan", x))
        found = apply("bitwise_and", found, is_clean if is_elementwise else apply("all", is_clean))
    return apply("any", found)


def _is_anything_raised() -> bool:
    return "raise" in np.geterr().values()


def check(ufunc: np.ufunc, arguments: Any, result: Symbolic) -> Symbolic:
    if not (result._spec.dtype.is_inexact and setting(_is_anything_raised)):
        return result
    modes: Any = np.geterr()
    operands = lifted(*arguments, result)[:-1]
    if current_trace.get() or any(x._spec.is_sparse for x in operands):
        raise NotLocal(
            "np.errstate's 'raise' cannot be followed in a traced function or on sparse arrays; use 'ignore'"
        )
    flags = transfers.get([_is_new(test, result, operands, not ufunc.signature) for test in ("isinf", "isnan")])
    for cause, has_happened in zip(("divide" if ufunc in _WITH_POLES else "over", "invalid"), flags, strict=True):
        if has_happened and modes[cause] == "raise":
            raise FloatingPointError(f"{_MESSAGES[cause]} encountered in {ufunc.__name__}")
    return result


def call(ufunc: np.ufunc, *arguments: Any) -> Symbolic:
    return check(ufunc, arguments, ufuncs.call(ufunc, *arguments))
