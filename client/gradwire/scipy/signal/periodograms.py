"""Spectra that are averaged over segments, by Welch's method."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.signal

from gradwire.api.placeholders import Placeholder
from gradwire.callers import warn_caller
from gradwire.frontends.numpy.core.axes import read_axis
from gradwire.frontends.numpy.core.primitives import ArrayLike, apply
from gradwire.graph.symbolic import Symbolic
from gradwire.scipy.fallback import falls_back_to
from gradwire.scipy.signal import segments, trends
from gradwire.scipy.signal.segments import filled, read_signal
from gradwire.transforms.dispatch import Dispatcher
from gradwire.transforms.loop_arguments import LoopArguments
from gradwire.transforms.scan import scan
from gradwire_protos.errors import InvalidArgument


def _read_window(window: Any, nperseg: int | None, length: int) -> Any:
    if segments.is_named(window):
        nperseg = 256 if nperseg is None else int(nperseg)
        if nperseg < 1:
            raise InvalidArgument(f"Parameter {nperseg=} is not a positive integer!")
        if nperseg > length:
            warn_caller(
                f"{nperseg=} is greater than signal length max(len(x), len(y)) = {length}, using nperseg = {length}"
            )
        return segments.named_window(window, min(nperseg, length))
    window = segments.given_window(window)
    if window.ndim != 1 or not 0 < len(window) <= length:
        raise InvalidArgument(f"window has shape {window.shape}; expected a vector of 1 to {length} values")
    if nperseg not in (None, len(window)):
        raise InvalidArgument(f"{nperseg=} does not equal len(win)={len(window)}")
    if isinstance(window, Symbolic):
        return apply("checked", window, apply("isfinite", window), rule="window must have finite entries")
    if not np.isfinite(window).all():
        raise InvalidArgument("window must have finite entries")
    return window


def _scaled(window: Any, scaling: str, fs: Any) -> Any:
    if not isinstance(fs, Symbolic) and not fs > 0:
        raise InvalidArgument(f"Sampling frequency {fs=} must be positive!")
    if scaling not in ("density", "spectrum"):
        raise InvalidArgument(f"Parameter {scaling=} not in ['density', 'spectrum']!")
    return window / (np.sqrt(np.sum(np.abs(window) ** 2) * fs) if scaling == "density" else np.abs(np.sum(window)))


def _map_segments(function: Callable[[Any], Any], cut: Any) -> Any:
    """SciPy hands a function one segment at a time, so it may reduce over all that it is given."""
    runtime = cut._graph.runtime
    loop = LoopArguments(lambda _, segment: (None, function(segment)), None, np.moveaxis(cut, -2, 0), None)
    return np.moveaxis(scan(Dispatcher(runtime.connection, runtime, Placeholder), loop)[1], 0, -2)


def _detrended(cut: Any, detrend: Any) -> Any:
    if detrend is False or detrend is None:
        return cut
    if isinstance(detrend, str):
        return trends.detrend(cut, type=detrend)
    if not callable(detrend):
        raise InvalidArgument(f"Parameter {detrend=} is not a str, function or False!")
    return _map_segments(trends.on_server(detrend), cut)


def _averaged(products: Any, average: str) -> Any:
    """Over the last axis."""
    count = products.shape[-1]
    if average == "mean" or count == 1:
        return products.mean(-1)
    if average != "median":
        raise InvalidArgument(f"Parameter {average=} must be 'median' or 'mean'!")
    if products.dtype.kind == "c":
        return _averaged(products.real, average) + 1j * _averaged(products.imag, average)
    # The median of n exponential draws falls short of their mean by the alternating harmonic sum, to an odd n.
    terms = np.arange(1.0, count + count % 2)
    return np.median(products, axis=-1) / float(np.sum(1 / terms[::2]) - np.sum(1 / terms[1::2]))


def _other_dims(x: Any, axis: int) -> tuple[int, ...]:
    return tuple([length for dim, length in enumerate(x.shape) if dim != read_axis(axis, x.ndim)])


@falls_back_to(scipy.signal)
def csd(
    x: ArrayLike,
    y: ArrayLike,
    fs: Any = 1.0,
    window: Any = "hann_periodic",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
) -> tuple[Any, Any]:
    """The frequencies, and the cross spectral density of `x` and `y`."""
    signals, axis = [read_signal(each, x, y, fs, window) for each in ((x,) if y is x else (x, y))], int(axis)
    if len(signals) == 1 and not signals[0].size:
        return np.zeros(signals[0].shape), filled(signals[0], signals[0].shape)
    try:
        batch = np.broadcast_shapes(*[_other_dims(each, axis) for each in signals])
    except ValueError as error:
        raise (
            error if isinstance(error, IndexError) else InvalidArgument("x and y cannot be broadcast together.")
        ) from None
    lengths = [each.shape[axis] for each in signals]
    if not all(each.size for each in signals):
        nothing = np.moveaxis(filled(signals[0], (*batch, min(lengths))), -1, axis)
        return np.zeros(nothing.shape), nothing
    taper = _read_window(window, nperseg, max(lengths))
    nperseg = len(taper)
    nfft, noverlap = nperseg if nfft is None else int(nfft), nperseg // 2 if noverlap is None else int(noverlap)
    if nfft < nperseg:
        raise InvalidArgument(f"{nfft=} must be greater than or equal to {nperseg=}!")
    if noverlap >= nperseg:
        raise InvalidArgument(f"{noverlap=} must be less than {nperseg=}!")
    onesided = bool(return_onesided) and signals[0].dtype.kind != "c"
    if onesided and "c" in (signals[-1].dtype.kind, taper.dtype.kind):
        raise InvalidArgument("a complex y or window has no one-sided spectrum; pass return_onesided=False")
    taper = _scaled(taper, scaling, fs).conj()
    if isinstance(taper, np.ndarray) and (taper == taper[0]).all():
        # A periodogram's boxcar is as long as the signal, and need not be uploaded.
        taper = taper[:1]
    spectra = []
    for each in signals:
        if each.shape[axis] < max(lengths):
            each = segments.padded_to(each.astype(np.promote_types(each.dtype, np.float64)), max(lengths), axis)
        cut = _detrended(segments.cut(np.moveaxis(each, axis, -1), nperseg, nperseg - noverlap), detrend)
        spectrum = segments.transformed(cut, taper, nfft, onesided=onesided)
        spectra.append(np.moveaxis(spectrum, -1, read_axis(axis, each.ndim)))
    density = _averaged(segments.power(spectra[0]) if y is x else spectra[0].conj() * spectra[1], average)
    if onesided:
        segments.double_paired_bins(np.moveaxis(density, axis, -1), nfft)
    dtype = np.result_type(*[each.dtype for each in signals], np.complex64)
    return segments.frequencies(nfft, fs, onesided=onesided), density.astype(np.finfo(dtype).dtype if y is x else dtype)


@falls_back_to(scipy.signal)
def welch(
    x: ArrayLike,
    fs: Any = 1.0,
    window: Any = "hann_periodic",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
) -> tuple[Any, Any]:
    """The frequencies, and the power spectral density."""
    return csd(x, x, fs, window, nperseg, noverlap, nfft, detrend, return_onesided, scaling, axis, average)


@falls_back_to(scipy.signal)
def periodogram(
    x: ArrayLike,
    fs: Any = 1.0,
    window: Any = "boxcar",
    nfft: int | None = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
) -> tuple[Any, Any]:
    """As `welch`, with the whole signal as one segment."""
    x = read_signal(x, fs, window)
    if not x.size:
        return welch(x)
    length = x.shape[axis] if nfft is None else min(nfft, x.shape[axis])
    x = np.moveaxis(np.moveaxis(x, axis, 0)[:length], 0, axis)
    return welch(
        x, fs, "boxcar" if window is None else window, length, 0, nfft, detrend, return_onesided, scaling, axis
    )


@falls_back_to(scipy.signal)
def coherence(
    x: ArrayLike,
    y: ArrayLike,
    fs: Any = 1.0,
    window: Any = "hann_periodic",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = "constant",
    axis: int = -1,
) -> tuple[Any, Any]:
    """The frequencies, and the magnitude squared coherence of `x` and `y`."""
    first, second = (read_signal(each, x, y, fs, window) for each in (x, y))
    (frequencies, own), (_, others), (_, shared) = (
        csd(a, b, fs, window, nperseg, noverlap, nfft, detrend, axis=axis)
        for a, b in ((first, first), (second, second), (first, second))
    )
    return frequencies, segments.power(shared) / own / others
