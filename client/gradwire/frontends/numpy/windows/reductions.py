"""Reductions of sliding windows that never build them.

A window's result is merged from those of its halves, and all windows do so at once as two shifted slices. That takes
a logarithm of the window's length in ops. It is as accurate as a pairwise sum, and a NaN stays in its own windows.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from gradwire.frontends.numpy.core.axes import Axes, read_axes
from gradwire.frontends.numpy.core.axes import reduce as reduce_plainly
from gradwire.frontends.numpy.core.primitives import apply, cast, make, reshaped
from gradwire.frontends.numpy.windows import slices
from gradwire.frontends.numpy.windows.correlation import window
from gradwire.frontends.numpy.windows.sliding import Dim, Windows, windows_of
from gradwire.graph import strides
from gradwire.graph.refs import current_trace
from gradwire.graph.symbolic import Symbolic
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.spec import Shape, row_major

# What is known of the run of values that begins at each position.
_Summary = tuple[Symbolic, ...]
# Of two runs, and the number of values in the first.
_Merge = Callable[[_Summary, _Summary, int], _Summary]
# The median filter gives a result at every position, which is a waste where few of them are wanted.
_SPARSEST_FILTERED = 16


def _cropped(windows: Windows) -> Symbolic:
    """The source without the parts that no window reaches."""
    source, starts, dims = windows
    lows, highs = list(starts), list(starts)
    for axis, step, length in dims:
        (highs if step > 0 else lows)[axis] += step * (length - 1)
    counts = tuple([high - low + 1 for low, high in zip(lows, highs, strict=True)])
    return window(source, tuple(lows), counts)


def _joined(first: _Summary, second: _Summary, dim: Dim, taken: int, unit: int, merge: _Merge) -> _Summary:
    """Each run of `taken` steps in `first`, with the run of `second` that lies just beyond it on the axis."""
    shift, shape = taken * abs(dim.step), second[0].shape
    counts = tuple([length - shift * (d == dim.axis) for d, length in enumerate(shape)])
    beyond = tuple([shift * (d == dim.axis) for d in range(len(shape))])
    near = tuple([window(x, (0,) * len(shape), counts) for x in first])
    far = tuple([window(x, beyond, counts) for x in second])
    if dim.step > 0:
        return merge(near, far, taken * unit)
    return merge(far, near, (taken if second is first else 1) * unit)


def _folded(single: _Summary, dims: list[Dim], merge: _Merge) -> _Summary:
    """From the summaries of single values, those of the windows that have these dims, in row-major order."""
    unit = 1
    for dim in reversed(dims):
        run, taken = single, 1
        for bit in f"{dim.length:b}"[1:]:
            run, taken = _joined(run, run, dim, taken, unit, merge), 2 * taken
            if bit == "1":
                run, taken = _joined(run, single, dim, taken, unit, merge), taken + 1
        single, unit = run, unit * dim.length
    return single


def _widened(x: Symbolic) -> Symbolic:
    """In the type that the server's own sums add in."""
    dtype = x._spec.dtype
    return cast(x, dtypes.promote(dtype, dtypes.FLOAT32) if dtype.is_inexact else dtypes.INT64)


def combined(op: str, x: Symbolic, dims: list[Dim]) -> Symbolic:
    """Reduces every window with these dims that fits into `x`, by an associative op."""
    return _folded((x,), dims, lambda first, second, count: (apply(op, *first, *second),))[0]


def _accumulated(op: str, x: Symbolic, dims: list[Dim]) -> Symbolic:
    total = combined(op, _widened(x), dims)
    return cast(total, x._spec.dtype) if x._spec.dtype.is_inexact else total


def _extreme(op: str, beats: str, x: Symbolic, dims: list[Dim]) -> Symbolic:
    """Where a gradient may be taken, equal extremes are counted, so that each gets the same share of it."""
    if not (x._spec.dtype.is_inexact and current_trace.get()):
        return combined(op, x, dims)

    def merge(first: _Summary, second: _Summary, count: int) -> _Summary:
        (best, ties), (rival, rival_ties) = first, second
        rival_ties = apply("where", apply(beats, best, rival), 0, rival_ties)
        ties = apply("add", apply("where", apply(beats, rival, best), 0, ties), rival_ties)
        # At a tie the gap is 0, so the blend changes the slopes and not the value.
        gap = apply("sub", best, rival)
        blend = apply("sub", best, apply("mul", gap, apply("div", rival_ties, ties)))
        return apply("where", apply("eq", gap, 0), blend, apply(op, best, rival)), ties

    wide = _widened(x)
    ones = make(x._graph, "full", shape=x.shape, value=1, dtype=wide._spec.dtype)
    return cast(_folded((wide, ones), dims, merge)[0], x._spec.dtype)


def _truth(op: str, x: Symbolic, dims: list[Dim]) -> Symbolic:
    return combined(op, cast(x, dtypes.BOOL), dims)


def _mean(x: Symbolic, dims: list[Dim]) -> Symbolic:
    count = math.prod([dim.length for dim in dims])
    return cast(apply("div", combined("add", _widened(x), dims), count), x._spec.dtype)


def _nanmean(x: Symbolic, dims: list[Dim]) -> Symbolic:
    is_present = apply("bitwise_not", apply("isnan", x))
    total = combined("add", apply("where", is_present, _widened(x), 0), dims)
    count = combined("add", cast(is_present, dtypes.real_of(total._spec.dtype)), dims)
    return cast(apply("div", total, count), x._spec.dtype)


def _position(beats: str, x: Symbolic, dims: list[Dim]) -> Symbolic:
    def merge(first: _Summary, second: _Summary, count: int) -> _Summary:
        (best, at), (rival, rival_at) = first, second
        stays = apply(beats, best, rival)
        if best._spec.dtype.is_inexact:
            stays = apply("bitwise_or", stays, apply("isnan", best))
        return apply("where", stays, best, rival), apply("where", stays, at, apply("add", rival_at, count))

    return _folded((x, make(x._graph, "full", shape=x.shape, dtype=dtypes.INT64)), dims, merge)[1]


def _merge_moments(first: _Summary, second: _Summary, count: int) -> _Summary:
    """Chan's update of counts, means and sums of squared deviations.

    A mean is held as one of the run's own values plus an offset. Rounded to one number, it would lose the digits
    that tell values apart which lie close together and far from 0.
    """
    (count1, pivot1, offset1, squares1), (count2, pivot2, offset2, squares2) = first, second
    total = apply("add", count1, count2)
    pivot = apply("where", apply("gt", count1, 0), pivot1, pivot2)
    gap = apply("add", apply("sub", pivot2, pivot), apply("sub", offset2, offset1))
    move = apply("mul", gap, apply("div", count2, apply("clamp_min", total, 1)))
    if gap._spec.dtype.is_complex:
        between = apply("mul", apply("real", apply("mul", move, apply("conj", gap))), count1)
    else:
        between = apply("mul", move, apply("mul", gap, count1))
    return total, pivot, apply("add", offset1, move), apply("add", apply("add", squares1, squares2), between)


def _variance(x: Symbolic, dims: list[Dim], *, correction: float, skips_nan: bool = False) -> Symbolic:
    wide, is_finite = _widened(x), apply("isfinite", x)
    real = dtypes.real_of(wide._spec.dtype)
    is_sound = apply("bitwise_or", is_finite, apply("isnan", x)) if skips_nan else is_finite
    zeros = partial(make, x._graph, "full", shape=x.shape)
    # Only a sum carries the NaN of a spoilt window. A product would pass it on to the gradients of its neighbours.
    squares = apply("where", is_sound, zeros(dtype=real), math.nan)
    single = cast(is_finite, real), apply("where", is_finite, wide, 0), zeros(dtype=wide._spec.dtype), squares
    count, _, _, squares = _folded(single, dims, _merge_moments)
    freedom = apply("sub", count, correction)
    found = apply("div", squares, apply("where", apply("gt", freedom, 0), freedom, math.nan if skips_nan else 0.0))
    return cast(found, dtypes.real_of(x._spec.dtype))


def _deviation(x: Symbolic, dims: list[Dim], **options: Any) -> Symbolic:
    squared = _variance(_widened(x), dims, **options)
    # The root has no slope at 0, and that of a NaN must not reach other windows.
    is_positive = apply("gt", squared, 0)
    root = apply("where", is_positive, apply("sqrt", apply("where", is_positive, squared, 1)), squared)
    return cast(root, dtypes.real_of(x._spec.dtype))


def _nanmedian(x: Symbolic, dims: list[Dim], *, dtype: dtypes.DType | None) -> Symbolic:
    sizes = tuple([next((dim.length for dim in dims if dim.axis == d), 1) for d in range(x.ndim)])
    found = apply("nanmedian_filter", x, size=sizes, dtype=dtype)
    counts = tuple([length - size + 1 for length, size in zip(x.shape, sizes, strict=True)])
    return window(found, tuple([size // 2 for size in sizes]), counts)


def _suits_filter(source: Symbolic, dims: list[Dim], count: int) -> bool:
    is_box = all(abs(dim.step) == 1 for dim in dims) and len({dim.axis for dim in dims}) == len(dims)
    return is_box and count * _SPARSEST_FILTERED >= math.prod(source.shape)


# Each gives the result of every window that fits into an array, at the window's lowest corner.
_AT_EVERY_POSITION: dict[str, Callable[..., Symbolic]] = {
    "sum": partial(_accumulated, "add"),
    "prod": partial(_accumulated, "mul"),
    "amax": partial(_extreme, "maximum", "gt"),
    "amin": partial(_extreme, "minimum", "lt"),
    "any": partial(_truth, "bitwise_or"),
    "all": partial(_truth, "bitwise_and"),
    "argmax": partial(_position, "ge"),
    "argmin": partial(_position, "le"),
    "mean": _mean,
    "nanmean": _nanmean,
    "var": _variance,
    "std": _deviation,
    "nanmedian": _nanmedian,
}


def _picked(results: Symbolic, windows: Windows, axes: Shape) -> Symbolic:
    """Those of the windows that the view has, along the dims that it keeps."""
    # The cropped source begins at the lowest corner of all windows, so only dims that run backwards start elsewhere.
    kept, units = [dim for d, dim in enumerate(windows.dims) if d not in axes], row_major(results.shape)
    shape = tuple([dim.length for dim in kept])
    found = apply("as_strided", results, shape=shape, strides=[abs(dim.step) * units[dim.axis] for dim in kept])
    if any(dim.step < 0 for dim in kept):
        starts = [(dim.length - 1) * (dim.step < 0) for dim in kept]
        found = apply("slice", found, starts=starts, counts=shape, steps=[-1 if start else 1 for start in starts])
    return found


def reduce(name: str, x: Symbolic, axis: Axes, keepdims: bool, **attributes: Any) -> Symbolic:
    """As `axes.reduce`, but in memory for a few copies of the source where `x` is a view of windows."""
    windows = windows_of(x)
    axes = tuple(sorted(read_axes(axis, x.ndim))) if windows else ()
    dims = [windows.dims[d] for d in axes if x.shape[d] > 1] if windows else []
    if not (windows and (dims or attributes.get("skips_nan"))):
        return reduce_plainly(name, x, axis, keepdims, **attributes)
    source, shape = _cropped(windows), slices.reduced_shape(x.shape, axes, keepdims)
    if name == "nanmedian" and not _suits_filter(source, dims, math.prod(shape)):
        found = slices.map_rows(lambda rows: apply(name, rows, dim=-1, **attributes), x, axes)
    else:
        found = _picked(_AT_EVERY_POSITION[name](source, dims, **attributes), windows, axes)
    found = reshaped(found, shape)
    order = [dim.axis for d, dim in enumerate(windows.dims) if d not in axes and dim.length > 1]
    if windows.source._order() is not None or order != sorted(set(order)):
        # At home the result follows the view's order in memory, which decides whether a reshape of it is a view.
        found._cell.strides = None if strides.is_flat(shape) else strides.UNKNOWN
    return found
