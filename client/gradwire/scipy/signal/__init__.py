"""`scipy.signal` for values on the server. A call that has none among its arguments gives SciPy's own result."""

from scipy.signal import check_COLA, check_NOLA, get_window, windows

from gradwire.scipy.signal import convolution
from gradwire.scipy.signal.convolution import *  # noqa: F403
from gradwire.scipy.signal.fourier import hilbert, resample
from gradwire.scipy.signal.periodograms import coherence, csd, periodogram, welch
from gradwire.scipy.signal.short_time import istft, spectrogram, stft
from gradwire.scipy.signal.trends import detrend

__all__ = [
    "check_COLA",
    "check_NOLA",
    "coherence",
    "csd",
    "detrend",
    "get_window",
    "hilbert",
    "istft",
    "periodogram",
    "resample",
    "spectrogram",
    "stft",
    "welch",
    "windows",
]
__all__ += convolution.__all__
