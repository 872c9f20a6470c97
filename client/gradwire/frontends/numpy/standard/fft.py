"""The `fft` extension, and the two-dimensional transforms that NumPy has as well."""

from typing import Any

from gradwire.frontends.numpy.core.axes import Axes, read_axes, read_integers
from gradwire.frontends.numpy.core.primitives import ArrayLike, apply, array, cast, make, read_type
from gradwire.frontends.numpy.standard.inspection import runtime_at
from gradwire.graph.symbolic import Symbolic
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes


def _over_axes(name: str, x: ArrayLike, s: Any, axes: Axes, norm: str | None, *, forward: bool) -> Symbolic:
    x, lengths = array(x), () if s is None else read_integers(s)
    dims = read_axes(range(-len(lengths), 0) if axes is None and lengths else axes, x.ndim)
    if name == "fft.c2c" and not dims:
        return x._copy()
    if name == "fft.c2r" and lengths[-1:] == (-1,):
        # To NumPy this is the length of the input, and to the op the default length of the result.
        lengths = (*lengths[:-1], x.shape[dims[-1]])
    if name == "fft.c2c" and not x._spec.dtype.is_complex:
        return apply("fft.r2c", x, dim=dims, lengths=lengths, norm=norm, forward=forward, onesided=False)
    return apply(name, x, dim=dims, lengths=lengths, norm=norm, forward=forward)


def _along(name: str, x: ArrayLike, n: int | None, axis: int, norm: str | None, *, forward: bool) -> Symbolic:
    if n is not None and n < 1:
        raise InvalidArgument(f"n is {n}; expected at least 1")
    return _over_axes(name, x, n, axis, norm, forward=forward)


def fft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Symbolic:
    return _along("fft.c2c", x, n, axis, norm, forward=True)


def ifft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Symbolic:
    return _along("fft.c2c", x, n, axis, norm, forward=False)


def rfft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Symbolic:
    return _along("fft.r2c", x, n, axis, norm, forward=True)


def irfft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Symbolic:
    return _along("fft.c2r", x, n, axis, norm, forward=False)


def hfft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Symbolic:
    return _along("fft.c2r", x, n, axis, norm, forward=True)


def ihfft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Symbolic:
    return _along("fft.r2c", x, n, axis, norm, forward=False)


def fftn(x: ArrayLike, /, s: Any = None, axes: Axes = None, norm: str | None = "backward") -> Symbolic:
    return _over_axes("fft.c2c", x, s, axes, norm, forward=True)


def ifftn(x: ArrayLike, /, s: Any = None, axes: Axes = None, norm: str | None = "backward") -> Symbolic:
    return _over_axes("fft.c2c", x, s, axes, norm, forward=False)


def rfftn(x: ArrayLike, /, s: Any = None, axes: Axes = None, norm: str | None = "backward") -> Symbolic:
    return _over_axes("fft.r2c", x, s, axes, norm, forward=True)


def irfftn(x: ArrayLike, /, s: Any = None, axes: Axes = None, norm: str | None = "backward") -> Symbolic:
    return _over_axes("fft.c2r", x, s, axes, norm, forward=False)


def fft2(x: ArrayLike, /, s: Any = None, axes: Axes = (-2, -1), norm: str | None = "backward") -> Symbolic:
    return _over_axes("fft.c2c", x, s, axes, norm, forward=True)


def ifft2(x: ArrayLike, /, s: Any = None, axes: Axes = (-2, -1), norm: str | None = "backward") -> Symbolic:
    return _over_axes("fft.c2c", x, s, axes, norm, forward=False)


def rfft2(x: ArrayLike, /, s: Any = None, axes: Axes = (-2, -1), norm: str | None = "backward") -> Symbolic:
    return _over_axes("fft.r2c", x, s, axes, norm, forward=True)


def irfft2(x: ArrayLike, /, s: Any = None, axes: Axes = (-2, -1), norm: str | None = "backward") -> Symbolic:
    return _over_axes("fft.c2r", x, s, axes, norm, forward=False)


def _frequencies(bins: Symbolic, n: int, d: float, dtype: Any) -> Symbolic:
    return cast(apply("mul", cast(bins, dtypes.FLOAT64), 1 / (n * d)), read_type(dtype))


def fftfreq(n: int, /, d: float = 1.0, *, dtype: Any = None, device: Any = None) -> Symbolic:
    centred = apply("sub", make(runtime_at(device), "arange", count=n), n // 2)
    return _frequencies(ifftshift(centred), n, d, dtype)


def rfftfreq(n: int, /, d: float = 1.0, *, dtype: Any = None, device: Any = None) -> Symbolic:
    return _frequencies(make(runtime_at(device), "arange", count=n // 2 + 1), n, d, dtype)


def _shifted(x: Symbolic, axes: Axes, direction: int) -> Symbolic:
    dims = read_axes(axes, x.ndim)
    return apply("roll", x, shifts=[direction * (x.shape[d] // 2) for d in dims], dims=dims) if dims else x._copy()


def fftshift(x: ArrayLike, /, axes: Axes = None) -> Symbolic:
    return _shifted(array(x), axes, 1)


def ifftshift(x: ArrayLike, /, axes: Axes = None) -> Symbolic:
    return _shifted(array(x), axes, -1)
