"""What the spectral functions share: reading signals and windows, cutting segments, and adding them up again.

A window or a sampling rate may be local or on the server. NumPy's functions serve both.
"""

from typing import Any

import numpy as np
import scipy.signal

from gradwire.frontends.numpy.core import options
from gradwire.frontends.numpy.core.primitives import ArrayLike, apply, graph_of, lift, make, read_type, reshaped
from gradwire.graph.symbolic import Symbolic
from gradwire.local.operand import NUMPY
from gradwire.scipy.fallback import is_on_server
from gradwire_protos.ir.spec import Shape, row_major


def read_signal(x: ArrayLike, *others: Any) -> Any:
    """`x` as a plain NumPy array on the server, where it or one of the call's other arguments is."""
    signal = lift(graph_of((x, *others)), x)
    if signal._spec.is_sparse:
        raise options.refusal("scipy.signal with a sparse Array")
    return signal._alias(NUMPY)


def filled(beside: Symbolic, shape: Shape, value: float = 0, dtype: Any = np.float64) -> Any:
    return make(beside._graph, "full", shape=shape, value=value, dtype=read_type(dtype))


def is_named(window: Any) -> bool:
    return isinstance(window, str | tuple)


def named_window(window: Any, length: int) -> Any:
    # Periodic is the default, and only SciPy 1.17 knows the suffix.
    name, *parameters = window if isinstance(window, tuple) else (window,)
    if isinstance(name, str) and name.endswith("_periodic"):
        window = (name.removesuffix("_periodic"), *parameters)
    return scipy.signal.get_window(window, length)


def given_window(window: ArrayLike) -> Any:
    return read_signal(window) if is_on_server(window) else np.asarray(window)


def frequencies(nfft: int, fs: Any, *, onesided: bool) -> Any:
    of: Any = np.fft.rfftfreq if onesided else np.fft.fftfreq
    return of(nfft) * fs if isinstance(fs, Symbolic) else of(nfft, 1 / fs)


def padded_to(x: Any, length: int, axis: int = -1) -> Any:
    """With zeros at the end."""
    widths = [(0, 0)] * x.ndim
    widths[axis] = (0, length - x.shape[axis])
    return x if length == x.shape[axis] else np.pad(x, widths)


def cut(x: Symbolic, length: int, step: int) -> Any:
    """From (..., samples) to (..., segments, length)."""
    count = (x.shape[-1] - length) // step + 1
    return apply("as_strided", x, shape=(*x.shape[:-1], count, length), strides=(*row_major(x.shape)[:-1], step, 1))


def transformed(segments: Any, window: Any, nfft: int, *, onesided: bool) -> Any:
    tapered = at_least_single(segments * window)
    return np.fft.rfft(tapered.real, nfft) if onesided else np.fft.fft(tapered, nfft)


def at_least_single(x: Any) -> Any:
    """In the type that `scipy.fft` computes in."""
    return x.astype(np.promote_types(x.dtype, np.float32 if x.dtype.kind in "fc" else np.float64), copy=False)


def power(spectrum: Any) -> Any:
    return spectrum.real**2 + spectrum.imag**2


def double_paired_bins(half: Any, nfft: int) -> None:
    """In place, along the last axis. Zero and the Nyquist frequency have no negative twin to stand for."""
    half[..., 1 : (nfft + 1) // 2] *= 2


def overlap_add(segments: Any, step: int) -> Any:
    """From (..., segments, length) to (..., samples), where each segment begins `step` after the one before."""
    *batch, count, length = segments.shape
    pieces = -(-length // step)
    blocks: Any = reshaped(padded_to(segments, pieces * step), (*batch, count, pieces, step))
    # Piece j of segment i lands in block i + j, so the result is the sums of the antidiagonals. Padding each row, and
    # reading the rows back one shorter, shifts row i by i. With the shorter side as rows, the size doubles at most.
    blocks = np.swapaxes(blocks, -2, -3) if pieces < count else blocks
    rows, total = min(count, pieces), count + pieces - 1
    flat = reshaped(padded_to(blocks, total + 1, -2), (*batch, rows * (total + 1), step))
    shifted: Any = reshaped(flat[..., : rows * total, :], (*batch, rows, total, step))
    return reshaped(shifted.sum(-3), (*batch, total * step))[..., : length + (count - 1) * step]
