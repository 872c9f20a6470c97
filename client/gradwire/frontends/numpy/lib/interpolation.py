"""Linear interpolation."""

from typing import Any

import numpy as np

from gradwire.frontends.numpy.core.primitives import ArrayLike, Remote, apply
from gradwire.frontends.numpy.lib.operands import arrays, checked, moved, scalar_if_0d, unmoved
from gradwire_protos.errors import InvalidArgument

_INCREASING = "xp of interp increases and has no NaN, without which NumPy's results mean nothing"


def _with_last_repeated(intervals: Remote) -> Remote:
    """A value for each knot. The last knot starts no interval."""
    return np.concatenate([intervals, intervals[-1:]])


def _between(x: Remote, xp: Remote, fp: Remote, knots: Remote) -> Remote:
    """For real values, and `x` within the range of `xp`. `knots` has the last point that is not above each `x`."""
    widths = np.diff(xp)
    # No x lies within an interval without width, but an infinite slope there would spoil the gradient.
    slopes = np.diff(fp) / np.where(widths == 0, 1, widths)
    start, height, slope = xp[knots], fp[knots], _with_last_repeated(slopes)[knots]
    line = slope * (x - start) + height
    # Where an infinity makes that NaN, NumPy draws the line from the interval's end, and failing that a level one.
    end, end_height = (_with_last_repeated(each[1:])[knots] for each in (xp, fp))
    from_end = slope * (x - end) + end_height
    from_end = np.where(np.isnan(from_end) & (height == end_height), height, from_end)
    return np.where(np.isnan(line), np.where(x == start, height, from_end), line)


def _periodic(xp: Remote, fp: Remote, period: Any) -> tuple[Remote, Remote]:
    """The points of one period in order, with a neighbour from the period on each side."""
    order = np.argsort(xp := xp % period)
    xp, fp = xp[order], fp[order]
    return np.concatenate([xp[-1:] - period, xp, xp[:1] + period]), np.concatenate([fp[-1:], fp, fp[:1]])


def interp(
    x: ArrayLike, xp: ArrayLike, fp: ArrayLike, left: Any = None, right: Any = None, period: Any = None
) -> Remote:
    x, fp = arrays(x, fp, beside=xp)
    xp, dtype = unmoved(xp), complex if fp.dtype.kind == "c" else float
    ends = arrays(left, right, beside=x) if period is None else [None, None]
    if any(each is not None and each.dtype.kind == "c" for each in (x, xp, *(ends if dtype is float else ()))):
        raise TypeError("interp takes real x and xp, and complex left and right only with complex fp")
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise InvalidArgument(f"xp and fp have shapes {xp.shape} and {fp.shape}; expected one length of 1 or more")
    x, xp, fp = x.astype(float), xp.astype(float), fp.astype(dtype)
    if period is not None:
        period = abs(checked(period, period != 0, "the period of interp is not 0"))
        x, (xp, fp) = x % period, _periodic(moved(xp, x), fp, period)
    xp = moved(checked(xp, xp[:-1] <= xp[1:], _INCREASING), x)
    is_left, is_right = x < xp[0], x > xp[-1]
    inside = fp[0]
    if len(xp) > 1:
        within = np.where(is_left | is_right, xp[0], x)
        knots = np.searchsorted(xp, within, "right") - 1
        parts = [_between(within, xp, each, knots) for each in ((fp,) if dtype is float else (fp.real, fp.imag))]
        line: Remote = parts[0] if dtype is float else apply("complex", *parts)
        inside = np.where(np.isnan(x), x, line)
    left, right = (
        fp[at] if end is None else end.astype(dtype).reshape(()) for at, end in zip((0, -1), ends, strict=True)
    )
    return scalar_if_0d(np.where(is_left, left, np.where(is_right, right, inside)))
