"""`remote.fft`: three primitives, torch.fft's family on top of them, and SciPy's cosine and sine transforms."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np

from gradwire.api.ops.base import Dims, T, Tensor, integers_argument, operand_spec, refusal
from gradwire.api.ops.cosines import CosineOps, Norm, one_length, transformed_dims

# For each family of transforms: its primitive, and whether the exponent is negative.
_FAMILIES = {
    "fft": ("fft.c2c", True),
    "ifft": ("fft.c2c", False),
    "rfft": ("fft.r2c", True),
    "ihfft": ("fft.r2c", False),
    "hfft": ("fft.c2r", True),
    "irfft": ("fft.c2r", False),
}


def _either(x: Tensor, dim: Any, default: Any, axes: Any) -> Any:
    """The dims, under torch's name or NumPy's."""
    if axes is not None and dim is not default and not np.array_equal(dim, default):
        raise refusal("fft", x, "both dim and NumPy's name for it are given")
    return dim if axes is None else axes


class FftOps(CosineOps):
    """`remote.fft`: the functions of `torch.fft`, and SciPy's cosine and sine transforms.

    `n` and `s` are the lengths of the signal, to which the input is cropped or zero-padded. `norm` says which
    direction is divided by the length: None or "backward" the inverse, "forward" the forward one, and "ortho" both
    by its root. A one-sided transform halves the last of its dims. `axis` and `axes` are NumPy's names for `dim`.

    This object is also a backend for `scipy.fft.set_backend`.
    """

    __ua_domain__ = "numpy.scipy.fft"

    def __ua_function__(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Runs a function of `scipy.fft`, or leaves it to SciPy's next backend if it is not one of ours."""
        given = inspect.signature(function).bind(*args, **kwargs).arguments
        if not hasattr(self, function.__name__) or given.get("plan") is not None:
            return NotImplemented
        names = "type", "n", "s", "axis", "axes", "norm", "orthogonalize"
        options = {name: given[name] for name in names if name in given}
        return getattr(self, function.__name__)(given["x"], **options)

    def c2c(self, x: T, dim: Dims, *, norm: Norm = None, forward: bool = True) -> T:
        """The complex-to-complex transform over `dim`. `forward=False` gives the inverse."""
        return self._apply("fft.c2c", x, dim=dim, norm=norm, forward=forward)

    def r2c(self, x: T, dim: Dims, *, norm: Norm = None, forward: bool = True, onesided: bool = True) -> T:
        """The real-to-complex transform over `dim`. The last gets `n // 2 + 1` bins, or `n` if not `onesided`."""
        return self._apply("fft.r2c", x, dim=dim, norm=norm, forward=forward, onesided=onesided)

    def c2r(
        self,
        x: T,
        dim: Dims,
        *,
        norm: Norm = None,
        forward: bool = False,
        last_dim_size: int | None = None,
    ) -> T:
        """The complex-to-real transform over `dim`, of a one-sided spectrum with `m` bins in the last of those dims.

        That dim gets the length `last_dim_size`, by default `2 * (m - 1)`. The bins are cropped or zero-padded to
        fit.
        """
        last = one_length(x, last_dim_size or None, "fft.c2r", "last_dim_size")
        lengths = last and [-1] * (len(integers_argument("fft.c2r", x, "dim", dim)) - 1) + last
        return self._apply("fft.c2r", x, dim=dim, lengths=lengths, norm=norm, forward=forward)

    def _along_one(self, family: str, x: Tensor, n: int | None, dim: int, norm: Norm, axis: int | None) -> Tensor:
        return self._over(family, x, one_length(x, n), _either(x, dim, -1, axis), norm)

    def _over(self, family: str, x: Tensor, lengths: Any, dim: Any, norm: Norm) -> Tensor:
        name, forward = _FAMILIES[family]
        options = {"lengths": lengths, "norm": norm, "forward": forward}
        if name == "fft.c2c" and not operand_spec("fft", x).dtype.is_complex:
            name, options["onesided"] = "fft.r2c", False
        return self._apply(name, x, dim=transformed_dims(name, x, dim, lengths), **options)

    def fft(self, input: T, n: int | None = None, dim: int = -1, norm: Norm = None, *, axis: int | None = None) -> T:
        """The Fourier transform along `dim`."""
        return self._along_one("fft", input, n, dim, norm, axis)

    def fft2(
        self,
        input: T,
        s: Sequence[int] | None = None,
        dim: Sequence[int] = (-2, -1),
        norm: Norm = None,
        *,
        axes: Dims | None = None,
    ) -> T:
        """The Fourier transform over two dims, by default the last two."""
        return self._over("fft", input, s, _either(input, dim, (-2, -1), axes), norm)

    def fftn(
        self,
        input: T,
        s: Sequence[int] | None = None,
        dim: Dims | None = None,
        norm: Norm = None,
        *,
        axes: Dims | None = None,
    ) -> T:
        """The Fourier transform over `dim`: by default all dims, or the last `len(s)`."""
        return self._over("fft", input, s, _either(input, dim, None, axes), norm)

    def ifft(self, input: T, n: int | None = None, dim: int = -1, norm: Norm = None, *, axis: int | None = None) -> T:
        """The inverse Fourier transform along `dim`."""
        return self._along_one("ifft", input, n, dim, norm, axis)

    def ifft2(
        self,
        input: T,
        s: Sequence[int] | None = None,
        dim: Sequence[int] = (-2, -1),
        norm: Norm = None,
        *,
        axes: Dims | None = None,
    ) -> T:
        """The inverse Fourier transform over two dims, by default the last two."""
        return self._over("ifft", input, s, _either(input, dim, (-2, -1), axes), norm)

    def ifftn(
        self,
        input: T,
        s: Sequence[int] | None = None,
        dim: Dims | None = None,
        norm: Norm = None,
        *,
        axes: Dims | None = None,
    ) -> T:
        """The inverse Fourier transform over `dim`: by default all dims, or the last `len(s)`."""
        return self._over("ifft", input, s, _either(input, dim, None, axes), norm)

    def rfft(self, input: T, n: int | None = None, dim: int = -1, norm: Norm = None, *, axis: int | None = None) -> T:
        """The one-sided transform of real input along `dim`."""
        return self._along_one("rfft", input, n, dim, norm, axis)

    def rfft2(
        self,
        input: T,
        s: Sequence[int] | None = None,
        dim: Sequence[int] = (-2, -1),
        norm: Norm = None,
        *,
        axes: Dims | None = None,
    ) -> T:
        """The one-sided transform of real input over two dims, by default the last two."""
        return self._over("rfft", input, s, _either(input, dim, (-2, -1), axes), norm)

    def rfftn(
        self,
        input: T,
        s: Sequence[int] | None = None,
        dim: Dims | None = None,
        norm: Norm = None,
        *,
        axes: Dims | None = None,
    ) -> T:
        """The one-sided transform of real input over `dim`: by default all dims, or the last `len(s)`."""
        return self._over("rfft", input, s, _either(input, dim, None, axes), norm)

    def irfft(self, input: T, n: int | None = None, dim: int = -1, norm: Norm = None, *, axis: int | None = None) -> T:
        """The real signal of a one-sided spectrum along `dim`."""
        return self._along_one("irfft", input, n, dim, norm, axis)

    def irfft2(
        self,
        input: T,
        s: Sequence[int] | None = None,
        dim: Sequence[int] = (-2, -1),
        norm: Norm = None,
        *,
        axes: Dims | None = None,
    ) -> T:
        """The real signal of a one-sided spectrum over two dims, by default the last two."""
        return self._over("irfft", input, s, _either(input, dim, (-2, -1), axes), norm)

    def irfftn(
        self,
        input: T,
        s: Sequence[int] | None = None,
        dim: Dims | None = None,
        norm: Norm = None,
        *,
        axes: Dims | None = None,
    ) -> T:
        """The real signal of a one-sided spectrum over `dim`: by default all dims, or the last `len(s)`."""
        return self._over("irfft", input, s, _either(input, dim, None, axes), norm)

    def hfft(self, input: T, n: int | None = None, dim: int = -1, norm: Norm = None, *, axis: int | None = None) -> T:
        """The real spectrum of a one-sided Hermitian signal along `dim`."""
        return self._along_one("hfft", input, n, dim, norm, axis)

    def hfft2(
        self,
        input: T,
        s: Sequence[int] | None = None,
        dim: Sequence[int] = (-2, -1),
        norm: Norm = None,
        *,
        axes: Dims | None = None,
    ) -> T:
        """The real spectrum of a one-sided Hermitian signal over two dims, by default the last two."""
        return self._over("hfft", input, s, _either(input, dim, (-2, -1), axes), norm)

    def hfftn(
        self,
        input: T,
        s: Sequence[int] | None = None,
        dim: Dims | None = None,
        norm: Norm = None,
        *,
        axes: Dims | None = None,
    ) -> T:
        """The real spectrum of a one-sided Hermitian signal over `dim`: by default all dims, or the last `len(s)`."""
        return self._over("hfft", input, s, _either(input, dim, None, axes), norm)

    def ihfft(self, input: T, n: int | None = None, dim: int = -1, norm: Norm = None, *, axis: int | None = None) -> T:
        """The one-sided inverse transform of real input along `dim`."""
        return self._along_one("ihfft", input, n, dim, norm, axis)

    def ihfft2(
        self,
        input: T,
        s: Sequence[int] | None = None,
        dim: Sequence[int] = (-2, -1),
        norm: Norm = None,
        *,
        axes: Dims | None = None,
    ) -> T:
        """The one-sided inverse transform of real input over two dims, by default the last two."""
        return self._over("ihfft", input, s, _either(input, dim, (-2, -1), axes), norm)

    def ihfftn(
        self,
        input: T,
        s: Sequence[int] | None = None,
        dim: Dims | None = None,
        norm: Norm = None,
        *,
        axes: Dims | None = None,
    ) -> T:
        """The one-sided inverse transform of real input over `dim`: by default all dims, or the last `len(s)`."""
        return self._over("ihfft", input, s, _either(input, dim, None, axes), norm)

    def fftshift(self, input: T, dim: Dims | None = None, *, axes: Dims | None = None) -> T:
        """Moves the zero frequency to the middle of `dim`, or of every dim."""
        return self._apply("fft.fftshift", input, dim=_either(input, dim, None, axes))

    def ifftshift(self, input: T, dim: Dims | None = None, *, axes: Dims | None = None) -> T:
        """Undoes `fftshift`."""
        return self._apply("fft.ifftshift", input, dim=_either(input, dim, None, axes))
