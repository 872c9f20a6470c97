"""Sliding windows as a view, and how to find the array that such a view slides over."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

from gradwire.frontends.numpy.core.axes import read_axis, read_integers
from gradwire.frontends.numpy.core.primitives import ArrayLike, array
from gradwire.graph.symbolic import NotLocal, Symbolic
from gradwire.graph.views import View
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir.spec import Shape, row_major


def sliding_window_view(x: ArrayLike, window_shape: Any, axis: Any = None, *, writeable: bool = False) -> Symbolic:
    if writeable:
        raise NotLocal("sliding_window_view with writeable=True does not run on the server; write to the array itself")
    x, sizes = array(x), read_integers(window_shape)
    axes = range(x.ndim) if axis is None else [read_axis(each, x.ndim) for each in read_integers(axis)]
    if len(sizes) != len(axes):
        raise InvalidArgument(f"window_shape is {sizes}; expected one length for each of {len(axes)} axes")
    counts = list(x.shape)
    for d, size in zip(axes, sizes, strict=True):
        if not 0 <= size <= counts[d]:
            raise InvalidArgument(f"window_shape is {sizes}; expected lengths from 0 to those of shape {x.shape}")
        counts[d] -= size - 1

    def repeated(strides: Shape) -> Shape:
        return (*strides, *[strides[d] for d in axes])

    windows = x._view("as_strided", shape=(*counts, *sizes), strides=repeated(row_major(x.shape)))
    # Nothing can be written through an `expand`, even one that changes no length.
    windows = windows._view("expand", shape=windows.shape)
    if at_home := x._strides():
        windows._views = (*windows._views[:-1], windows._views[-1]._replace(strides=repeated(at_home)))
    return windows


class Dim(NamedTuple):
    """A dim of a view, which runs along one axis of its source."""

    axis: int
    step: int
    length: int


class Windows(NamedTuple):
    """A view in which several dims may run along the same axis."""

    source: Symbolic
    # Where the view's first element is in the source.
    starts: Shape
    dims: tuple[Dim, ...]


def _unfolded(source: Symbolic, view: View) -> Windows | None:
    """None unless these strides are those of windows within the source's own axes."""
    params = view.node.params
    axes = {stride: d for d, stride in enumerate(row_major(source.shape)) if source.shape[d] > 1}
    pairs = list(zip(params["strides"], params["shape"], strict=True))
    if params["offset"] or any(length > 1 and stride not in axes for stride, length in pairs):
        return None
    dims = tuple([Dim(axes.get(stride, 0), 1, length) for stride, length in pairs])
    reach = [sum(dim.length - 1 for dim in dims if dim.axis == d) for d in range(source.ndim)]
    fits = all(last < length for last, length in zip(reach, source.shape, strict=True))
    return Windows(source, (0,) * source.ndim, dims) if fits else None


def _viewed(windows: Windows, view: View) -> Windows | None:
    """None if the view does more than slice, reorder, and add or drop dims of length 1."""
    name, params, shape = view.node.name, view.node.params, view.spec.shape
    starts, dims = list(windows.starts), list(windows.dims)
    if name == "slice":
        for d, (dim, start, step) in enumerate(zip(windows.dims, params["starts"], params["steps"], strict=True)):
            starts[dim.axis] += start * dim.step
            dims[d] = Dim(dim.axis, dim.step * step, shape[d])
    elif name == "permute":
        dims = [dims[d] for d in params["dims"]]
    elif name == "transpose":
        dims[params["dim0"]], dims[params["dim1"]] = dims[params["dim1"]], dims[params["dim0"]]
    elif name in ("reshape", "expand"):
        long = [dim for dim in dims if dim.length > 1]
        if [dim.length for dim in long] != [length for length in shape if length > 1]:
            return None
        dims = [long.pop(0) if length > 1 else Dim(0, 1, 1) for length in shape]
    else:
        return None
    return Windows(windows.source, tuple(starts), tuple(dims))


def _with_views(x: Symbolic, views: Sequence[View]) -> Symbolic:
    made = x._of(x._cell, x._kind)
    made._views, made._is_reordered = tuple(views), bool(views)
    return made


def windows_of(x: Symbolic) -> Windows | None:
    """None unless `x` is a view of windows that would take more room than their source."""
    for at, first in enumerate(x._views):
        if first.node.name == "as_strided":
            source = _with_views(x, x._views[:at])
            found = _unfolded(source, first) if prod(x.shape) > prod(source.shape) else None
            for view in x._views[at + 1 :]:
                found = found and _viewed(found, view)
            if found:
                return found
    return None


def mapped(function: Callable[[Symbolic], Symbolic], x: Symbolic) -> Symbolic:
    """An elementwise function of `x`, only to be read. Of windows, it is the same windows of their mapped source."""
    windows = windows_of(x)
    if windows is None:
        return function(x)
    source = function(windows.source)._row_major_copy()
    views = x._views[len(windows.source._views) :]
    return _with_views(source, [View(view.node, view.spec.with_dtype(source._spec.dtype)) for view in views])
