"""`scipy.signal` for values on the server. A call that has none among its arguments gives SciPy's own result."""

import scipy.signal as _scipys
from scipy.signal import check_COLA, check_NOLA, get_window, windows

from gradwire.scipy.fallback import module_getattr
from gradwire.scipy.signal.convolution import convolve, convolve2d, correlate, correlate2d, fftconvolve, oaconvolve
from gradwire.scipy.signal.fourier import hilbert, resample
from gradwire.scipy.signal.medians import medfilt, medfilt2d
from gradwire.scipy.signal.periodograms import coherence, csd, periodogram, welch
from gradwire.scipy.signal.short_time import istft, spectrogram, stft
from gradwire.scipy.signal.trends import detrend

__all__ = [
    "check_COLA",
    "check_NOLA",
    "coherence",
    "convolve",
    "convolve2d",
    "correlate",
    "correlate2d",
    "csd",
    "detrend",
    "fftconvolve",
    "get_window",
    "hilbert",
    "istft",
    "medfilt",
    "medfilt2d",
    "oaconvolve",
    "periodogram",
    "resample",
    "spectrogram",
    "stft",
    "welch",
    "windows",
]

# The design, conversion and analysis of filters, and what makes signals and lags from a few numbers.
__getattr__ = module_getattr(
    _scipys,
    passed_on="""
        firwin firwin2 firwin_2d firls remez minimum_phase kaiserord kaiser_atten kaiser_beta savgol_coeffs gammatone
        butter cheby1 cheby2 ellip bessel iirfilter iirdesign iirnotch iirpeak iircomb
        buttord cheb1ord cheb2ord ellipord buttap cheb1ap cheb2ap ellipap besselap BadCoefficients
        bilinear bilinear_zpk normalize cont2discrete lp2lp lp2hp lp2bp lp2bs lp2lp_zpk lp2hp_zpk lp2bp_zpk lp2bs_zpk
        tf2zpk tf2sos tf2ss zpk2tf zpk2sos zpk2ss sos2tf sos2zpk ss2tf ss2zpk residue residuez invres invresz
        freqz freqz_zpk freqz_sos sosfreqz freqs freqs_zpk findfreqs group_delay lfilter_zi sosfilt_zi lfiltic
        correlation_lags closest_STFT_dual_window unit_impulse max_len_seq chirp gausspulse sawtooth square sweep_poly
    """,
)
