"""`__array_ufunc__`: calls of NumPy's ufuncs with options, and their `reduce`, `accumulate`, `outer` and `at`."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

from gradwire.frontends.numpy import lib, ufuncs
from gradwire.frontends.numpy.core.options import checked_mask, refusal, run, target, write_out
from gradwire.frontends.numpy.core.primitives import (
    ArrayLike,
    as_result,
    cast,
    find_graph,
    is_number,
    lifted,
    reshaped,
    type_of,
)
from gradwire.frontends.numpy.standard import linear_algebra, manipulation, searching, subscripts
from gradwire.frontends.numpy.ufuncs import floating_errors, floats
from gradwire.graph.symbolic import Symbolic

# The ufuncs' methods that equal one of NumPy's functions.
_FOLDS = {
    ("add", "reduce"): "sum",
    ("multiply", "reduce"): "prod",
    ("maximum", "reduce"): "max",
    ("minimum", "reduce"): "min",
    ("fmax", "reduce"): "nanmax",
    ("fmin", "reduce"): "nanmin",
    ("logical_and", "reduce"): "all",
    ("logical_or", "reduce"): "any",
    ("add", "accumulate"): "cumsum",
    ("multiply", "accumulate"): "cumprod",
}


def _add_at(x: Any, key: Any, terms: ArrayLike) -> None:
    target(x, "numpy.add.at")
    is_inexact = type(terms) in (float, complex) if is_number(terms) else lifted(terms, x)[0]._spec.dtype.is_inexact
    if is_inexact and not x._spec.dtype.is_inexact:
        # NumPy would round after each term, which no sum of them all can match.
        raise TypeError(f"numpy.add.at cannot add floats to an array of {x._spec.dtype}; astype converts either")
    subscripts.write(x, key, terms, accumulate=True)


def _call(ufunc: np.ufunc, name: str, inputs: Sequence[Any], options: dict[str, Any], out: Symbolic | None) -> Any:
    mask = options.pop("where", True)
    order = options.pop("order", None)
    if out is not None and not find_graph(inputs):
        inputs = (lifted(inputs[0], out)[0], *inputs[1:])
    result = run(name, partial(ufuncs.call_with_options, ufunc), inputs, options)
    if mask is True:
        floating_errors.check(ufunc, inputs, result)
    if out is None:
        # Where the mask does not hold, NumPy leaves the result undefined.
        return manipulation.in_order(result, order)
    casting = options.get("casting", "same_kind")
    if mask is not True:
        write_out(changed := out._copy(), result, casting)
        result = searching.where(checked_mask(lifted(mask, out)[0]), changed, out)
    return write_out(out, result, casting)


def array_ufunc(ufunc: np.ufunc, method: str, inputs: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if method == "__call__" and not kwargs and ufuncs.is_known(ufunc):
        return floating_errors.call(ufunc, *inputs)
    name, options = ufunc.__name__, dict(kwargs)
    qualified = f"numpy.{name}" if getattr(np, name, None) is ufunc else name
    qualified += "" if method == "__call__" else f".{method}"
    out = target(options.pop("out", (None,))[0], qualified)
    if qualified == "numpy.vecdot":
        return run(qualified, linear_algebra.vecdot, inputs, {**options, "out": out}, "same_kind")
    if qualified == "numpy.divmod" and not kwargs:
        return ufuncs.call(np.floor_divide, *inputs), ufuncs.call(np.remainder, *inputs)
    if qualified in ("numpy.frexp", "numpy.modf") and not kwargs:
        (x,) = lifted(*inputs)
        return tuple(map(as_result, floats.PAIRS[name](cast(x, ufunc.resolve_dtypes((type_of(x), None, None))[0]))))
    if qualified == "numpy.add.at":
        return _add_at(*inputs)
    if ufuncs.is_known(ufunc):
        if (name, method) in _FOLDS:
            return run(qualified, lib.load(_FOLDS[name, method]), inputs, {"axis": 0, **options, "out": out})
        if method == "outer":
            a, b = lifted(*inputs)
            inputs = (reshaped(a, a.shape + (1,) * b.ndim), b)
        if method in ("outer", "__call__"):
            # A mask keeps part of `out`, which another thread must not change in between.
            with nullcontext() if out is None else out._graph.lock:
                return _call(ufunc, qualified, inputs, options, out)
    raise refusal(qualified)
