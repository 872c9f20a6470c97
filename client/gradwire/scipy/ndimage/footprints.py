"""What the filters that order the elements of a window share."""

import math
from typing import Any

import numpy as np

from gradwire.callers import warn_caller
from gradwire.frontends.numpy.core.options import refusal
from gradwire.frontends.numpy.core.primitives import apply, type_of
from gradwire.graph.symbolic import Symbolic
from gradwire.scipy.ndimage.arguments import BadFilter
from gradwire.scipy.ndimage.edges import read_cval, read_mode
from gradwire.scipy.operands import require_local


def read_footprint(size: Any, footprint: Any) -> Any:
    """A local mask, or None if the window is the box of `size`."""
    require_local(size=size, footprint=footprint)
    if footprint is None:
        if size is None:
            raise BadFilter("no footprint or filter size provided")
        return None
    if size is not None:
        warn_caller("ignoring size because footprint is set")
    mask = np.asarray(footprint, bool)
    if not mask.any():
        raise BadFilter("the footprint is all zero; expected at least one element")
    return mask


def orderable(x: Symbolic, rule: str) -> Symbolic:
    """SciPy's result beside a NaN depends on the order in which its algorithm compares, so NaN is an error."""
    if x._spec.dtype.is_complex:
        raise TypeError("Complex type not supported: complex numbers have no order")
    if not x._spec.dtype.is_inexact:
        return x
    return apply("checked", x, apply("logical_not", apply("any", apply("isnan", x))), rule=rule)


def ordered_cval(mode: Any, cval: Any) -> float:
    """`cval` as a number that is not NaN, or 0 for a mode that does not use it."""
    number = read_cval(cval) if read_mode(mode) == "constant" else 0.0
    if math.isnan(number):
        raise refusal("a filter that orders its window with cval=nan, which remote.nanmedian_filter skips,")
    return number


def cval_as_element(x: Symbolic, mode: Any, cval: Any) -> Any:
    """`cval` in the type of the input, to which SciPy converts it."""
    number, dtype = ordered_cval(mode, cval), type_of(x)
    if dtype.kind != "f":
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if not low - 1 < number < high + 1:
            raise refusal(f"this filter with cval={cval}, which {dtype} cannot hold,")
        number = math.trunc(number)
    return dtype.type(number).item()
