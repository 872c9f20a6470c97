"""`remote.xp`: the standard's functions, bound to one client."""

import functools
import math
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gradwire.frontends.numpy.standard import (
    creation,
    data_types,
    elementwise,
    fft,
    indexing,
    linalg,
    linear_algebra,
    manipulation,
    norms,
    searching,
    sets,
    sorting,
    statistical,
    utility,
)
from gradwire.frontends.numpy.standard.inspection import Device, Info
from gradwire.runtime.runtime import Runtime

VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12")
_SECTIONS = {
    creation: """arange asarray astype empty empty_like eye from_dlpack full full_like linspace meshgrid ones ones_like
        tril triu zeros zeros_like""",
    data_types: "can_cast finfo iinfo isdtype result_type",
    elementwise: """abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_invert bitwise_left_shift
        bitwise_or bitwise_right_shift bitwise_xor ceil clip conj copysign cos cosh divide equal exp expm1 floor
        floor_divide greater greater_equal hypot imag isfinite isinf isnan less less_equal log log10 log1p log2
        logaddexp logical_and logical_not logical_or logical_xor maximum minimum multiply negative nextafter not_equal
        positive pow real reciprocal remainder round sign signbit sin sinh sqrt square subtract tan tanh trunc""",
    indexing: "take take_along_axis",
    linear_algebra: "matmul matrix_transpose tensordot vecdot",
    manipulation: """broadcast_arrays broadcast_to concat expand_dims flip moveaxis permute_dims repeat reshape roll
        squeeze stack tile unstack""",
    searching: "argmax argmin count_nonzero nonzero searchsorted where",
    sets: "unique_all unique_counts unique_inverse unique_values",
    sorting: "argsort sort",
    statistical: "cumulative_prod cumulative_sum max mean min prod std sum var",
    utility: "all any diff",
}
FUNCTIONS = {name: getattr(section, name) for section, names in _SECTIONS.items() for name in names.split()}
_FFT_NAMES = "fft ifft rfft irfft hfft ihfft fftn ifftn rfftn irfftn fftfreq rfftfreq fftshift ifftshift"
FFT_FUNCTIONS = {name: getattr(fft, name) for name in _FFT_NAMES.split()}
_LINALG_SECTIONS = {
    linalg: """cholesky cross det diagonal eig eigh eigvals eigvalsh inv matrix_power matrix_rank outer pinv qr slogdet
        solve svd svdvals trace""",
    linear_algebra: _SECTIONS[linear_algebra],
    norms: "matrix_norm vector_norm",
}
LINALG_FUNCTIONS = {name: getattr(part, name) for part, names in _LINALG_SECTIONS.items() for name in names.split()}
# These need no array, so only `device` can say whose they are.
FACTORIES = frozenset("arange asarray empty eye from_dlpack full linspace ones zeros fftfreq rfftfreq".split())  # noqa: SIM905
# Beyond the standard, xarray looks for these in an array's namespace. NumPy's own hand an Array on to ours.
_FOR_XARRAY = """absolute angle arccos arccosh arcsin arcsinh arctan arctan2 arctanh bitwise_not cbrt conjugate cross
    cumprod cumsum deg2rad degrees einsum exp2 fabs float_power fmax fmin fmod gradient heaviside invert iscomplex isin
    isreal left_shift median mod pad power quantile rad2deg radians right_shift rint transpose true_divide"""


def _on(default: Device, function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def bound(*args: Any, device: Any = None, **kwargs: Any) -> Any:
        return function(*args, device=default if device is None else device, **kwargs)

    return bound


def _module(name: str, functions: dict[str, Any], device: Device) -> ModuleType:
    module = ModuleType(name, "The Python array API standard, on a gradwire server.")
    # xarray hands `astype` the local operands of a mixed call too.
    placed = FACTORIES | {"astype"}
    vars(module).update({name: _on(device, each) if name in placed else each for name, each in functions.items()})
    return module


def namespace_of(runtime: Runtime) -> Any:
    with runtime.lock:
        if runtime.namespace is None:
            device = Device(runtime)
            runtime.namespace = _module("gradwire.xp", FUNCTIONS, device)
            vars(runtime.namespace).update(
                data_types.TYPES,
                **{name: getattr(np, name) for name in _FOR_XARRAY.split()},
                lib=SimpleNamespace(stride_tricks=SimpleNamespace(sliding_window_view=sliding_window_view)),
                float16=np.dtype(np.float16),
                e=math.e,
                inf=math.inf,
                nan=math.nan,
                pi=math.pi,
                newaxis=None,
                fft=_module("gradwire.xp.fft", FFT_FUNCTIONS, device),
                linalg=_module("gradwire.xp.linalg", LINALG_FUNCTIONS, device),
                __array_api_version__=VERSIONS[-1],
                __array_namespace_info__=lambda: Info(device),
            )
        return runtime.namespace
