"""`detrend`."""

from functools import partial
from typing import Any

import numpy as np
import scipy.signal

from gradwire.frontends.numpy.core import options
from gradwire.frontends.numpy.core.primitives import ArrayLike, apply, arange
from gradwire.scipy.fallback import falls_back_to, is_on_server
from gradwire.scipy.signal.segments import filled, read_signal
from gradwire_protos.errors import InvalidArgument


def _spread(lengths: Any) -> Any:
    """The sum of the squares of so many positions around their middle. A lone one has no slope, and divides by 1."""
    return np.where(lengths > 1, lengths * (lengths**2 - 1.0) / 12, 1)


def _without_line(x: Any) -> Any:
    """Along the last axis. Centred positions are orthogonal to a constant, so mean and slope are fitted apart."""
    length = x.shape[-1]
    positions = (arange(length, x) - (length - 1) / 2).astype(x.real.dtype)
    centred = x - x.mean(-1, keepdims=True)
    slope = (centred * (positions / float(_spread(float(length))))).sum(-1, keepdims=True)
    return centred - slope * positions


def _without_lines(x: Any, edges: Any) -> Any:
    """As `_without_line`, for all the pieces between the edges at once. Their sums run in double precision."""
    samples, lengths = arange(x.shape[-1], x), np.diff(edges).astype(float)
    piece = np.searchsorted(edges, samples, side="right") - 1
    positions = samples - read_signal((edges[:-1] + edges[1:] - 1) / 2, x)[piece]

    def shared_sums(terms: Any, divisors: Any) -> Any:
        sums = filled(x, (*x.shape[:-1], len(lengths)), dtype=terms.dtype)
        np.add.at(sums, (..., piece), terms)  # type: ignore[arg-type]
        return np.take(sums / divisors, piece, axis=-1)

    centred = x - shared_sums(x.astype(np.promote_types(x.dtype, np.float64)), lengths)
    return (centred - shared_sums(centred * positions, _spread(lengths)) * positions).astype(x.dtype)


@falls_back_to(scipy.signal)
def detrend(data: ArrayLike, axis: int = -1, type: str = "linear", bp: Any = 0, overwrite_data: bool = False) -> Any:
    """Subtracts the mean, or the least-squares line of each piece between the breakpoints `bp`."""
    if type not in ("linear", "l", "constant", "c"):
        raise InvalidArgument("Trend type must be 'linear' or 'constant'.")
    if is_on_server(bp):
        raise options.refusal("scipy.signal.detrend with bp on the server")
    data = read_signal(data)
    if type in ("constant", "c"):
        return data - np.mean(data, axis, keepdims=True)
    x = np.moveaxis(data, axis, -1)
    edges = np.unique(np.r_[0, bp, x.shape[-1]])
    if edges.dtype.kind not in "iu" or edges[0] < 0 or edges[-1] > x.shape[-1]:
        raise InvalidArgument(f"Breakpoints must be integers from 0 to the length of data, {x.shape[-1]}.")
    if not x.shape[-1]:
        raise InvalidArgument("data is empty along the axis, so no line fits it")
    x = x if x.dtype.char in "fdFD" else x.astype(np.float64)
    x = apply("checked", x, np.isfinite(x), rule="data with a linear trend must not contain infs or NaNs")
    rest = _without_line(x) if len(edges) == 2 else _without_lines(x, edges)
    if overwrite_data and rest.dtype == data.dtype:
        # SciPy works on the data as a matrix, which shares its memory only if this reshape is a view.
        columns = np.moveaxis(data, axis, 0).reshape(rest.shape[-1], -1)
        columns[...] = np.moveaxis(rest, -1, 0).reshape(columns.shape)
        return np.moveaxis(columns.reshape(rest.shape[-1], *rest.shape[:-1]), 0, axis)
    return np.moveaxis(rest, -1, axis)


def on_server(function: Any) -> Any:
    """A `detrend` argument, with our function in the place of SciPy's, which would download the segments."""
    if isinstance(function, partial):
        return partial(on_server(function.func), *function.args, **function.keywords)
    return detrend if function is scipy.signal.detrend else function
