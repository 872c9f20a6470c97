"""Functions that change a whole signal's spectrum: the analytic signal, and resampling."""

from typing import Any

import numpy as np
import scipy.signal

from gradwire.frontends.numpy.core.primitives import ArrayLike, arange
from gradwire.graph.symbolic import Symbolic
from gradwire.scipy.fallback import falls_back_to
from gradwire.scipy.signal import segments
from gradwire.scipy.signal.segments import at_least_single, read_signal
from gradwire_protos.errors import InvalidArgument


@falls_back_to(scipy.signal)
def hilbert(x: ArrayLike, N: int | None = None, axis: int = -1) -> Any:
    """The analytic signal, whose imaginary part is the Hilbert transform of `x`."""
    x = np.moveaxis(read_signal(x, N), axis, -1)
    if x.dtype.kind == "c":
        raise InvalidArgument("x must be real.")
    length = x.shape[-1] if N is None else N
    if length <= 0:
        raise InvalidArgument("N must be positive.")
    half = np.fft.rfft(at_least_single(x), length)
    segments.double_paired_bins(half, length)
    # The negative frequencies are the zeros that the transform pads with.
    return np.moveaxis(np.fft.ifft(half, length), -1, axis)


def _gains(window: Any, length: int) -> Any:
    """One for each bin, in the order of the transform."""
    if callable(window):
        return segments.given_window(window(np.fft.fftfreq(length)))
    if not hasattr(window, "shape"):
        return np.fft.fftshift(segments.named_window(window, length))
    if window.shape != (length,):
        raise InvalidArgument(f"window.shape={window.shape} != ({length},), the number of frequency bins")
    return segments.given_window(window)


def _resample_real(x: Any, num: int, gains: Any) -> Any:
    length = x.shape[-1]
    shared = min(num, length)
    half = np.fft.rfft(x)[..., : shared // 2 + 1]
    if gains is not None:
        # A bin stands for its negative twin too, so it gets the mean of their gains.
        mirrored = np.roll(gains[::-1], 1)
        half *= (gains[: half.shape[-1]] + mirrored[: half.shape[-1]]) / 2
    if shared % 2 == 0 and num != length:
        # The shorter signal has one Nyquist bin where the longer has a pair.
        half[..., -1] *= 2 if num < length else 0.5
    return np.fft.irfft(half, num)


def _resample_spectrum(spectrum: Any, num: int) -> Any:
    length = spectrum.shape[-1]
    shared = min(num, length)
    positive, negative = spectrum[..., : shared // 2 + 1].copy(), spectrum[..., length - (shared - 1) // 2 :]
    if shared % 2 == 0 and num < length:
        positive[..., -1] += spectrum[..., -(shared // 2)]
    elif shared % 2 == 0 and num > length:
        positive[..., -1] /= 2
        negative = np.concatenate([positive[..., -1:], negative], axis=-1)
    return np.fft.ifft(np.concatenate([segments.padded_to(positive, num - negative.shape[-1]), negative], axis=-1))


@falls_back_to(scipy.signal)
def resample(x: ArrayLike, num: int, t: Any = None, axis: int = 0, window: Any = None, domain: str = "time") -> Any:
    """`x` at `num` samples, by cutting or padding its spectrum. With `t`, also their times."""
    if domain not in ("time", "freq"):
        raise InvalidArgument(f"Parameter {domain=} not in ('time', 'freq')!")
    x = at_least_single(read_signal(x, num, t, window))
    axis = axis if x.ndim > 1 else 0
    x = np.moveaxis(x, axis, -1)
    length = x.shape[-1]
    if num < 1 or not length:
        raise InvalidArgument(f"{length} samples cannot be resampled to {num}; expected at least 1 of each")
    gains = None if window is None else _gains(window, length)
    if domain == "time" and x.dtype.kind != "c":
        resampled = _resample_real(x, num, gains)
    else:
        spectrum = np.fft.fft(x) if domain == "time" else x
        resampled = _resample_spectrum(spectrum if gains is None else spectrum * gains, num)
    resampled = np.moveaxis(resampled * float(num / length), -1, axis)
    if t is None:
        return resampled
    steps = arange(num, x) if isinstance(t, Symbolic) else np.arange(num)
    return resampled, t[0] + (t[1] - t[0]) * (length / num) * steps
