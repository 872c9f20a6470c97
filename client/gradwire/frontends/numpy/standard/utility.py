"""Utility functions."""

from typing import Any

from gradwire.frontends.numpy.core.axes import Axes, along, read_axis
from gradwire.frontends.numpy.core.primitives import ArrayLike, array, as_result, lift
from gradwire.frontends.numpy.standard import elementwise, manipulation
from gradwire.frontends.numpy.windows.reductions import reduce
from gradwire.graph.symbolic import Symbolic
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes


def _truth(name: str, x: ArrayLike, axis: Axes, keepdims: bool, out: Any) -> Symbolic:
    """`np.all` of an xarray object passes `out=None` on to the namespace."""
    if out is not None:
        raise TypeError(f"the namespace's {name} takes no out; numpy.{name} does")
    return as_result(reduce(name, array(x), axis, keepdims))


def all(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False, out: None = None) -> Symbolic:
    return _truth("all", x, axis, keepdims, out)


def any(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False, out: None = None) -> Symbolic:
    return _truth("any", x, axis, keepdims, out)


def diff(x: ArrayLike, /, n: int = 1, axis: int = -1, prepend: ArrayLike = None, append: ArrayLike = None) -> Symbolic:
    x = array(x)
    axis = read_axis(axis, x.ndim)
    if n < 0:
        raise InvalidArgument(f"diff: n is {n}; expected 0 or more")
    if n and (prepend is not None or append is not None):
        edge = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        parts = [lift(x._graph, part) for part in (prepend, x, append) if part is not None]
        x = manipulation.concat([part if part.ndim else manipulation.broadcast_to(part, edge) for part in parts], axis)
    difference = elementwise.not_equal if x._spec.dtype is dtypes.BOOL else elementwise.subtract
    for _ in range(min(n, x.shape[axis])):
        x = difference(along(x, axis, slice(1, None)), along(x, axis, slice(-1)))
    return x
