"""`np.pad`. The server has the modes that copy values, and the others are computed axis by axis."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gradwire.frontends.numpy.core import options
from gradwire.frontends.numpy.core.axes import along
from gradwire.frontends.numpy.core.primitives import apply, arange, cast, is_number, reshaped, type_of
from gradwire.frontends.numpy.lib import quantiles
from gradwire.frontends.numpy.standard import elementwise, manipulation, statistical
from gradwire.graph.symbolic import Symbolic
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes

_COPYING = {"edge": "replicate", "reflect": "reflect", "symmetric": "symmetric", "wrap": "circular"}
_STATISTICS: dict[str, Callable[..., Symbolic]] = {
    "maximum": statistical.max,
    "minimum": statistical.min,
    "mean": statistical.mean,
    "median": quantiles.median,
}
# The one option that each mode takes.
_OPTIONS = {
    **dict.fromkeys(("edge", "wrap", "empty")),
    **dict.fromkeys(("reflect", "symmetric"), "reflect_type"),
    **dict.fromkeys(_STATISTICS, "stat_length"),
    "constant": "constant_values",
    "linear_ramp": "end_values",
}
# From an array, an axis, a width and that side's option, to what goes ahead of the array.
_Margin = Callable[[Symbolic, int, int, Any], Symbolic]


def _read_widths(pad_width: Any, ndim: int) -> np.ndarray[Any, Any]:
    if isinstance(pad_width, dict):
        by_axis = [np.zeros(2, int)] * ndim
        for axis, width in pad_width.items():
            by_axis[axis] = np.broadcast_to(width, 2)
        pad_width = by_axis
    widths = np.broadcast_to(pad_width, (ndim, 2))
    if widths.dtype.kind not in "iu" or (widths < 0).any():
        raise InvalidArgument(f"pad_width is {pad_width!r}; expected integers of 0 or more")
    return widths


def _with_constants(x: Symbolic, widths: np.ndarray[Any, Any], constants: Any) -> Symbolic:
    padded = apply("pad", x, pad=widths[::-1].reshape(-1))
    if is_number(constants) and repr(constants) in ("0", "0.0"):
        return padded
    values = np.broadcast_to(constants, widths.shape).astype(type_of(x))
    for axis, (before, after) in enumerate(widths.tolist()):
        for part, value in zip((slice(before), slice(padded.shape[axis] - after, None)), values[axis], strict=True):
            if len(range(padded.shape[axis])[part]):
                along(padded, axis, part)._assign(value)
    return padded


def _statistic(mode: str, x: Symbolic, axis: int, width: int, length: Any) -> Symbolic:
    if length is not None and length < 0:
        raise InvalidArgument(f"stat_length is {length}; expected 0 or more")
    found = _STATISTICS[mode](along(x, axis, slice(None if length is None else round(length))), axis, keepdims=True)
    found = elementwise.round(found) if type_of(x).kind in "iu" else found
    return apply("expand", found, shape=(*x.shape[:axis], width, *x.shape[axis + 1 :]))


def _ramp(x: Symbolic, axis: int, width: int, end: Any) -> Symbolic:
    end = end or 0
    rise = apply("sub", cast(along(x, axis, slice(1)), np.result_type(type_of(x), np.float64)), end)
    steps = reshaped(cast(arange(width, x), dtypes.FLOAT64), (width, *[1] * (x.ndim - axis - 1)))
    ramp = apply("mul", steps, apply("div", rise, width))
    if type_of(x).kind not in "iu":
        return apply("add", ramp, end)
    # `linspace` divides first if any of the ramps is level, and the last bit decides how an integer is rounded down.
    has_level_ramp = apply("any", apply("eq", rise, 0))
    ramp = apply("where", has_level_ramp, apply("mul", apply("div", steps, width), rise), ramp)
    return apply("floor", apply("add", ramp, end))


def _odd_reflection(skipped: int, x: Symbolic, axis: int, width: int, _: Any) -> Symbolic:
    """`skipped` is 1 if the edge is not repeated. A wide margin is reflected in turn, in whole periods."""
    length, grown = x.shape[axis], x
    if length == 1:
        return apply("expand", x, shape=(*x.shape[:axis], width, *x.shape[axis + 1 :]))
    while missing := length + width - grown.shape[axis]:
        count = min(missing, grown.shape[axis] - skipped)
        mirrored = manipulation.flip(along(grown, axis, slice(skipped, skipped + count)), axis)
        margin = elementwise.subtract(elementwise.multiply(along(grown, axis, slice(1)), 2), mirrored)
        grown = apply("cat", cast(margin, x._spec.dtype), grown, dim=axis)
    return along(grown, axis, slice(width))


def _with_margins(x: Symbolic, widths: np.ndarray[Any, Any], margin: _Margin, option: Any) -> Symbolic:
    """Later axes are padded from the margins of earlier ones too."""
    dtype, given = x._spec.dtype, np.broadcast_to(option, widths.shape).tolist()
    for axis, ((before, after), (first, last)) in enumerate(zip(widths.tolist(), given, strict=True)):
        ahead = [margin(x, axis, before, first)] if before else []
        behind = [manipulation.flip(margin(manipulation.flip(x, axis), axis, after, last), axis)] if after else []
        x = apply("cat", *[cast(part, dtype) for part in (*ahead, x, *behind)], dim=axis)
    return x


def pad(array: Symbolic, pad_width: Any, mode: Any = "constant", **given: Any) -> Symbolic:
    if callable(mode):
        raise options.refusal("numpy.pad with a function as its mode")
    if mode not in _OPTIONS:
        raise InvalidArgument(f"mode is {mode!r}; expected one of {', '.join(_OPTIONS)}")
    widths, option = _read_widths(pad_width, array.ndim), given.pop(_OPTIONS[mode] or "", None)
    if given:
        raise InvalidArgument(f"pad with mode={mode!r} does not take {', '.join(given)}")
    if mode in ("constant", "empty"):
        return _with_constants(array, widths, 0 if option is None else option)
    if any(width.any() and not length for width, length in zip(widths, array.shape, strict=True)):
        raise InvalidArgument(f"pad with mode={mode!r} has no values to extend an empty axis of shape {array.shape}")
    if 0 in array.shape or not widths.any():
        return _with_constants(array, widths, 0)
    if mode in _STATISTICS:
        return _with_margins(array, widths, partial(_statistic, mode), option)
    if mode == "linear_ramp":
        return _with_margins(array, widths, _ramp, option)
    if option == "odd":
        return _with_margins(array, widths, partial(_odd_reflection, int(mode == "reflect")), None)
    return apply("pad_edges", array, pad=widths[::-1].reshape(-1), mode=_COPYING[mode])
