"""`scipy.ndimage`'s filters for values on the server. A call that has none among its arguments is SciPy's own."""

import scipy.ndimage as _scipys

from gradwire.scipy.fallback import module_getattr
from gradwire.scipy.ndimage.correlations import convolve, convolve1d, correlate, correlate1d
from gradwire.scipy.ndimage.derivatives import gaussian_gradient_magnitude, gaussian_laplace, laplace, prewitt, sobel
from gradwire.scipy.ndimage.extremes import maximum_filter, maximum_filter1d, minimum_filter, minimum_filter1d
from gradwire.scipy.ndimage.medians import median_filter
from gradwire.scipy.ndimage.smoothing import gaussian_filter, gaussian_filter1d, uniform_filter, uniform_filter1d

__all__ = [
    "convolve",
    "convolve1d",
    "correlate",
    "correlate1d",
    "gaussian_filter",
    "gaussian_filter1d",
    "gaussian_gradient_magnitude",
    "gaussian_laplace",
    "laplace",
    "maximum_filter",
    "maximum_filter1d",
    "median_filter",
    "minimum_filter",
    "minimum_filter1d",
    "prewitt",
    "sobel",
    "uniform_filter",
    "uniform_filter1d",
]

__getattr__ = module_getattr(_scipys, passed_on="generate_binary_structure iterate_structure")
