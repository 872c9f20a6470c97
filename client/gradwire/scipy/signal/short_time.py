"""The short-time Fourier transform, its inverse, and spectrograms."""

from typing import Any

import numpy as np
import scipy.signal

from gradwire.callers import warn_caller
from gradwire.frontends.numpy.core.axes import read_axes, read_axis
from gradwire.frontends.numpy.core.primitives import ArrayLike
from gradwire.graph.symbolic import Symbolic
from gradwire.scipy.fallback import falls_back_to
from gradwire.scipy.signal import segments, trends
from gradwire.scipy.signal.segments import filled, read_signal
from gradwire_protos.errors import InvalidArgument

_PAD_MODES = {"even": "reflect", "odd": "reflect", "constant": "edge", "zeros": "constant"}
_MODES = ["psd", "complex", "magnitude", "angle", "phase"]
# Where the squares of the overlapping windows add up to less, `istft` does not divide by their sum.
_LEAST_WEIGHT = 1e-10


def _read_nperseg(nperseg: Any) -> int | None:
    if nperseg is not None and int(nperseg) < 1:
        raise InvalidArgument("nperseg must be a positive integer")
    return None if nperseg is None else int(nperseg)


def _read_window(window: Any, nperseg: int | None, length: int) -> Any:
    if segments.is_named(window):
        nperseg = nperseg or 256
        if nperseg > length:
            warn_caller(f"nperseg = {nperseg} is greater than input length  = {length}, using nperseg = {length}")
        return segments.named_window(window, min(nperseg, length))
    window = segments.given_window(window)
    if window.ndim != 1:
        raise InvalidArgument("window must be 1-D")
    if len(window) > length:
        raise InvalidArgument("window is longer than input signal")
    if nperseg not in (None, len(window)):
        raise InvalidArgument("value specified for nperseg is different from length of window")
    return window


def _read_step(nperseg: int, noverlap: int | None, nfft: int) -> int:
    if nfft < nperseg:
        raise InvalidArgument("nfft must be greater than or equal to nperseg.")
    step = nperseg - (nperseg // 2 if noverlap is None else int(noverlap))
    if step < 1:
        raise InvalidArgument("noverlap must be less than nperseg.")
    return step


def _check_scaling(scaling: str) -> None:
    if scaling not in ("spectrum", "psd"):
        raise InvalidArgument(f"Parameter {scaling=} not in ['spectrum', 'psd']!")


def _extended(x: Any, boundary: str | None, width: int) -> Any:
    if boundary is None or not width:
        return x
    wider = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(width, width)], _PAD_MODES[boundary])  # type: ignore[call-overload]
    if boundary != "odd":
        return wider
    return np.concatenate([2 * x[..., :1] - wider[..., :width], x, 2 * x[..., -1:] - wider[..., -width:]], axis=-1)


def _detrended(cut: Any, detrend: Any, axis: int) -> Any:
    """A function gets all the segments at once, with their samples along `axis`."""
    if callable(detrend):
        return np.moveaxis(read_signal(trends.on_server(detrend)(np.moveaxis(cut, -1, axis)), cut), axis, -1)
    return trends.detrend(cut, type=detrend) if detrend else cut


def _spectra(
    x: Any,
    fs: Any,
    window: Any,
    noverlap: int | None,
    nfft: int | None,
    detrend: Any,
    onesided: bool,
    axis: int,
    *,
    is_density: bool,
    is_power: bool = False,
    boundary: str | None = None,
    padded: bool = False,
) -> tuple[Any, Any, Any]:
    """The frequencies, the times, and the spectra, with frequency in the place of `axis` and time last."""
    nperseg, dtype = len(window), np.result_type(x.dtype, np.complex64)
    real_type, nfft = np.finfo(dtype).dtype, nperseg if nfft is None else int(nfft)
    step = _read_step(nperseg, noverlap, nfft)
    x = _extended(np.moveaxis(x, axis, -1), boundary, nperseg // 2)
    if padded:
        # SciPy's zeros are doubles, and so is all that it computes from here on.
        x = x.astype(np.promote_types(x.dtype, np.float64), copy=False)
        x = segments.padded_to(x, x.shape[-1] + (nperseg - x.shape[-1]) % step % nperseg)
    if np.result_type(window.dtype, np.complex64) != dtype:
        window = window.astype(dtype if window.dtype.kind == "c" else real_type)
    if onesided and x.dtype.kind == "c":
        warn_caller("Input data is complex, switching to return_onesided=False")
        onesided = False
    cut = _detrended(segments.cut(x, nperseg, step), detrend, axis)
    spectra = segments.transformed(cut, window, nfft, onesided=onesided)
    scale = 1.0 / (fs * np.sum(window * window) if is_density else np.sum(window) ** 2)
    if is_power:
        spectra = (segments.power(spectra) * scale.real).astype(real_type)
        if onesided:
            segments.double_paired_bins(spectra, nfft)
    else:
        spectra = (spectra * np.sqrt(scale)).astype(dtype)
    middles = np.arange(cut.shape[-2]) * step + (nperseg / 2 if boundary is None else 0.0)
    frequencies = segments.frequencies(nfft, fs, onesided=onesided)
    return frequencies, middles / fs, np.moveaxis(spectra, -1, read_axis(axis, x.ndim))


def _empty_results(x: Any) -> tuple[Any, Any, Any]:
    return np.zeros(x.shape), np.zeros(x.shape), filled(x, x.shape)


@falls_back_to(scipy.signal)
def stft(
    x: ArrayLike,
    fs: Any = 1.0,
    window: Any = "hann_periodic",
    nperseg: int | None = 256,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = False,
    return_onesided: bool = True,
    boundary: str | None = "zeros",
    padded: bool = True,
    axis: int = -1,
    scaling: str = "spectrum",
) -> tuple[Any, Any, Any]:
    """The frequencies, the times of the segments, and their transforms."""
    _check_scaling(scaling)
    if boundary is not None and boundary not in _PAD_MODES:
        raise InvalidArgument(f"Unknown boundary option '{boundary}', must be one of: {[*_PAD_MODES, None]}")
    x, axis = read_signal(x, fs, window), int(axis)
    if not x.size:
        return _empty_results(x)
    window = _read_window(window, _read_nperseg(nperseg), x.shape[read_axis(axis, x.ndim)])
    given = (x, fs, window, noverlap, nfft, detrend, return_onesided, axis)
    return _spectra(*given, is_density=scaling == "psd", boundary=boundary, padded=padded)


@falls_back_to(scipy.signal)
def spectrogram(
    x: ArrayLike,
    fs: Any = 1.0,
    window: Any = ("tukey_periodic", 0.25),
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    mode: str = "psd",
) -> tuple[Any, Any, Any]:
    """The frequencies, the times of the segments, and what `mode` asks for of their spectra."""
    if mode not in _MODES:
        raise InvalidArgument(f"unknown value for mode {mode}, must be one of {_MODES}")
    if scaling not in ("density", "spectrum"):
        raise InvalidArgument(f"Unknown scaling: {scaling!r}")
    x = read_signal(x, fs, window)
    window = _read_window(window, _read_nperseg(nperseg), x.shape[read_axis(axis, x.ndim)])
    if not x.size:
        return _empty_results(x)
    given = (x, fs, window, len(window) // 8 if noverlap is None else noverlap, nfft, detrend, return_onesided, axis)
    frequencies, times, spectra = _spectra(*given, is_density=scaling == "density", is_power=mode == "psd")
    if mode == "magnitude":
        spectra = np.abs(spectra)
    elif mode == "angle":
        spectra = np.angle(spectra)
    elif mode == "phase":
        spectra = np.unwrap(np.angle(spectra), axis=read_axis(axis, x.ndim))
    return frequencies, times, spectra


def _has_gaps(squares: Any, count: int, step: int, kept: slice) -> bool:
    """Whether a sample is left without weight. Further segments only repeat the pattern in the middle."""
    pieces = -(-len(squares) // step)
    count = min(count, 2 * pieces + 1)
    blocks = segments.padded_to(squares, pieces * step).reshape(pieces, step)
    weights = np.zeros((count + pieces - 1, step), squares.dtype)
    for at, block in enumerate(blocks):
        weights[at : at + count] += block
    return not (weights.ravel()[: len(squares) + (count - 1) * step][kept].real > _LEAST_WEIGHT).all()


@falls_back_to(scipy.signal)
def istft(
    Zxx: ArrayLike,
    fs: Any = 1.0,
    window: Any = "hann_periodic",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    input_onesided: bool = True,
    boundary: bool = True,
    time_axis: int = -1,
    freq_axis: int = -2,
    scaling: str = "spectrum",
) -> tuple[Any, Any]:
    """The times, and the signal whose `stft` is nearest to `Zxx`."""
    _check_scaling(scaling)
    spectra = segments.at_least_single(read_signal(Zxx, fs, window))
    if spectra.ndim < 2:
        raise InvalidArgument("Input stft must be at least 2d!")
    if freq_axis == time_axis:
        raise InvalidArgument("Must specify differing time and frequency axes!")
    time_axis, freq_axis = read_axes((int(time_axis), int(freq_axis)), spectra.ndim)
    spectra = np.moveaxis(spectra, (time_axis, freq_axis), (-2, -1))
    count, bins = spectra.shape[-2:]
    implied = 2 * (bins - 1) if input_onesided else bins
    nperseg = _read_nperseg(nperseg) or implied
    if nfft is None:
        nfft = nperseg if input_onesided and nperseg == implied + 1 else implied
    step = _read_step(nperseg, noverlap, nfft)
    window = segments.named_window(window, nperseg) if segments.is_named(window) else segments.given_window(window)
    if window.shape != (nperseg,):
        raise InvalidArgument(f"window must have length of {nperseg}" if window.ndim == 1 else "window must be 1-D")
    cut = (np.fft.irfft if input_onesided else np.fft.ifft)(spectra, int(nfft))[..., :nperseg]
    window = window.astype(cut.dtype if window.dtype.kind == "c" else cut.real.dtype)
    squares = window**2
    scale = np.sum(window) if scaling == "spectrum" else np.sqrt(fs * np.sum(squares))
    kept = slice(nperseg // 2, -(nperseg // 2)) if boundary else slice(None)
    if not isinstance(window, Symbolic) and _has_gaps(squares, count, step, kept):
        hint = "" if boundary else " Possibly due to missing boundary"
        warn_caller(f"NOLA condition failed, STFT may not be invertible.{hint}")
    weights = segments.overlap_add(np.broadcast_to(read_signal(squares, cut), (count, nperseg)), step)[kept]
    x = segments.overlap_add(cut * (window * scale).astype(cut.dtype), step)[..., kept]
    x = np.moveaxis(x / np.where(weights.real > _LEAST_WEIGHT, weights, 1), -1, time_axis - (freq_axis < time_axis))
    # As in SciPy, the times count the first axis, whichever it is.
    return np.arange(len(x)) / fs, x
