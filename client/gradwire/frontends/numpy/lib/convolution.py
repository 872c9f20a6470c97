"""NumPy's convolution and correlation."""

from functools import partial
from typing import Any

import numpy as np

from gradwire.frontends.numpy.core.primitives import ArrayLike, apply, in_common_type, is_local, lifted, reshaped
from gradwire.frontends.numpy.standard.manipulation import flip
from gradwire.frontends.numpy.windows import correlation
from gradwire.frontends.numpy.windows.correlation import finite_part, of_doubles, signs, window_along, zero_padded
from gradwire.graph.symbolic import Symbolic
from gradwire_protos.errors import InvalidArgument

# NumPy also takes each by its position here.
_MODES = ("valid", "same", "full")


def _overhangs(mode: Any, length: int) -> tuple[int, int]:
    """How far weights of this length slide past each end of the data."""
    if type(mode) is int and 0 <= mode < len(_MODES):
        mode = _MODES[mode]
    if mode not in _MODES:
        raise InvalidArgument(f"mode is {mode!r}; expected 'valid', 'same' or 'full'")
    before, after = {"valid": (0, 0), "same": (length // 2, (length - 1) // 2), "full": (length - 1,) * 2}[mode]
    return before, after


def _head(x: Symbolic, weights: Symbolic, count: int) -> Symbolic:
    """The last `count` outputs for which the weights hang over the start of `x`.

    Zeros before `x` would turn a weight that is not finite into NaN even where it meets no data. So such weights are
    added apart, with the roles exchanged: there the zeros stand beside them, and meet only the signs of `x`.
    """
    reach = len(weights) - 1
    x, weights = window_along(x, 0, 0, reach), window_along(weights, 0, 1, reach)
    padding = [(count - 1, 0)]
    others = apply("where", apply("isfinite", weights), 0, apply("detach", weights))
    of_others = of_doubles(zero_padded(flip(others), padding), flip(signs(x)))
    return apply("add", of_doubles(zero_padded(x, padding), finite_part(weights)), of_others)


def _without_padding(x: Symbolic, weights: Symbolic, *, before: int, after: int) -> Symbolic:
    head = [_head(x, weights, before)] if before else []
    tail = [flip(_head(flip(x), flip(weights), after))] if after else []
    return apply("cat", *head, of_doubles(x, weights), *tail)


def _is_known_finite(given: ArrayLike) -> bool:
    return is_local(given) and bool(np.isfinite(given).all())


def _slide(x: Symbolic, weights: Symbolic, mode: Any, given: ArrayLike) -> Symbolic:
    """The correlation of a vector with one that is no longer. `given` is the caller's own weights, maybe local."""
    before, after = _overhangs(mode, len(weights))
    if before and x._spec.dtype.is_inexact and not _is_known_finite(given):
        return correlation.by_parts(partial(_without_padding, before=before, after=after), x, weights)
    return correlation.correlate(zero_padded(x, [(before, after)]), weights)


def _require_vectors(name: str, a: Symbolic, v: Symbolic) -> None:
    if not all(x.ndim == 1 and len(x) for x in (a, v)):
        raise InvalidArgument(f"{name}: the shapes are {a.shape} and {v.shape}; expected vectors that are not empty")


def convolve(a: ArrayLike, v: ArrayLike, mode: Any = "full") -> Symbolic:
    x, y = (reshaped(each, each.shape or (1,)) for each in in_common_type(lifted(a, v)))
    _require_vectors("convolve", x, y)
    return _slide(x, flip(y), mode, v) if len(x) >= len(y) else _slide(y, flip(x), mode, a)


def correlate(a: ArrayLike, v: ArrayLike, mode: Any = "valid") -> Symbolic:
    x, y = in_common_type(lifted(a, v))
    _require_vectors("correlate", x, y)
    y = apply("conj", y) if y._spec.dtype.is_complex else y
    return _slide(x, y, mode, v) if len(x) >= len(y) else flip(_slide(y, x, mode, a))._row_major_copy()
