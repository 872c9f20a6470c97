"""`remote.fft`: three primitives, and torch.fft's family on top of them."""

import inspect
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from gradwire.api.ops.base import Dims, OpGroup, T, Tensor, operand_spec, refusal
from gradwire_protos.ir.attributes import as_integers

Norm = Literal["", "backward", "forward", "ortho"] | None


def _one_length(x: Tensor, n: int | None, op: str = "fft", name: str = "n") -> list[int] | None:
    # In a list of lengths, -1 would keep the input's.
    if n == -1:
        raise refusal(op, x, f"{name} is -1; expected at least 1")
    return None if n is None else [n]


def _count(op: str, x: Tensor, name: str, value: Any) -> int:
    try:
        return len(as_integers(value))
    except TypeError:
        raise refusal(op, x, f"{name} is {value!r}; expected an integer or a list of integers") from None


def _either(x: Tensor, dim: Any, default: Any, axes: Any) -> Any:
    """The dims, under torch's name or NumPy's."""
    if axes is not None and dim is not default and not np.array_equal(dim, default):
        raise refusal("fft", x, "both dim and NumPy's name for it are given")
    return dim if axes is None else axes


class FftOps(OpGroup):
    """`norm` is None or "backward" (1/n on the inverse), "forward" or "ortho". The last dim listed is halved.

    `axis` and `axes` are NumPy's names for `dim`. This object is also a backend for `scipy.fft.set_backend`.
    """

    __ua_domain__ = "numpy.scipy.fft"

    def __ua_function__(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Runs a function of `scipy.fft`, or leaves it to SciPy's next backend if it is not one of ours."""
        given = inspect.signature(function).bind(*args, **kwargs).arguments
        if not hasattr(self, function.__name__) or given.get("plan") is not None:
            return NotImplemented
        options = {name: given[name] for name in ("n", "s", "axis", "axes", "norm") if name in given}
        return getattr(self, function.__name__)(given["x"], **options)

    def c2c(self, x: T, dim: Dims, *, norm: Norm = None, forward: bool = True) -> T:
        """Complex to complex. `forward` makes the exponent negative."""
        return self._apply("fft.c2c", x, dim=dim, norm=norm, forward=forward)

    def r2c(self, x: T, dim: Dims, *, norm: Norm = None, forward: bool = True, onesided: bool = True) -> T:
        """Real to complex: `n // 2 + 1` bins, or all `n`."""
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
        """`m` bins to `last_dim_size` reals, by default `2 * (m - 1)`. Bins are cropped or zero-padded to fit."""
        last = _one_length(x, last_dim_size or None, "fft.c2r", "last_dim_size")
        lengths = last and [-1] * (_count("fft.c2r", x, "dim", dim) - 1) + last
        return self._apply("fft.c2r", x, dim=dim, lengths=lengths, norm=norm, forward=forward)

    def _transform(
        self,
        name: str,
        x: Tensor,
        lengths: Any,
        dim: Any,
        norm: Norm,
        *,
        forward: bool,
        **onesided: bool,
    ) -> Tensor:
        if dim is None:
            dim = range(operand_spec(name, x).ndim) if lengths is None else range(-_count(name, x, "s", lengths), 0)
        return self._apply(name, x, dim=dim, lengths=lengths, norm=norm, forward=forward, **onesided)

    def _two_sided(self, x: Tensor, lengths: Any, dim: Any, norm: Norm, *, forward: bool) -> Tensor:
        if operand_spec("fft", x).dtype.is_complex:
            return self._transform("fft.c2c", x, lengths, dim, norm, forward=forward)
        return self._transform("fft.r2c", x, lengths, dim, norm, forward=forward, onesided=False)

    def fft(self, input: T, n: int | None = None, dim: int = -1, norm: Norm = None, *, axis: int | None = None) -> T:
        """The Fourier transform, along one dim."""
        return self._two_sided(input, _one_length(input, n), _either(input, dim, -1, axis), norm, forward=True)

    def fft2(
        self,
        input: T,
        s: Sequence[int] | None = None,
        dim: Sequence[int] = (-2, -1),
        norm: Norm = None,
        *,
        axes: Dims | None = None,
    ) -> T:
        """The Fourier transform, over two dims."""
        return self._two_sided(input, s, _either(input, dim, (-2, -1), axes), norm, forward=True)

    def fftn(
        self,
        input: T,
        s: Sequence[int] | None = None,
        dim: Dims | None = None,
        norm: Norm = None,
        *,
        axes: Dims | None = None,
    ) -> T:
        """The Fourier transform, over `dim`, else the last `len(s)` dims, else all."""
        return self._two_sided(input, s, _either(input, dim, None, axes), norm, forward=True)

    def ifft(self, input: T, n: int | None = None, dim: int = -1, norm: Norm = None, *, axis: int | None = None) -> T:
        """The inverse Fourier transform, along one dim."""
        return self._two_sided(input, _one_length(input, n), _either(input, dim, -1, axis), norm, forward=False)

    def ifft2(
        self,
        input: T,
        s: Sequence[int] | None = None,
        dim: Sequence[int] = (-2, -1),
        norm: Norm = None,
        *,
        axes: Dims | None = None,
    ) -> T:
        """The inverse Fourier transform, over two dims."""
        return self._two_sided(input, s, _either(input, dim, (-2, -1), axes), norm, forward=False)

    def ifftn(
        self,
        input: T,
        s: Sequence[int] | None = None,
        dim: Dims | None = None,
        norm: Norm = None,
        *,
        axes: Dims | None = None,
    ) -> T:
        """The inverse Fourier transform, over `dim`, else the last `len(s)` dims, else all."""
        return self._two_sided(input, s, _either(input, dim, None, axes), norm, forward=False)

    def rfft(self, input: T, n: int | None = None, dim: int = -1, norm: Norm = None, *, axis: int | None = None) -> T:
        """The one-sided transform of real input, along one dim."""
        return self._transform(
            "fft.r2c", input, _one_length(input, n), _either(input, dim, -1, axis), norm, forward=True
        )

    def rfft2(
        self,
        input: T,
        s: Sequence[int] | None = None,
        dim: Sequence[int] = (-2, -1),
        norm: Norm = None,
        *,
        axes: Dims | None = None,
    ) -> T:
        """The one-sided transform of real input, over two dims."""
        return self._transform("fft.r2c", input, s, _either(input, dim, (-2, -1), axes), norm, forward=True)

    def rfftn(
        self,
        input: T,
        s: Sequence[int] | None = None,
        dim: Dims | None = None,
        norm: Norm = None,
        *,
        axes: Dims | None = None,
    ) -> T:
        """The one-sided transform of real input, over `dim`, else the last `len(s)` dims, else all."""
        return self._transform("fft.r2c", input, s, _either(input, dim, None, axes), norm, forward=True)

    def irfft(self, input: T, n: int | None = None, dim: int = -1, norm: Norm = None, *, axis: int | None = None) -> T:
        """The real signal of a one-sided spectrum, along one dim."""
        return self._transform(
            "fft.c2r", input, _one_length(input, n), _either(input, dim, -1, axis), norm, forward=False
        )

    def irfft2(
        self,
        input: T,
        s: Sequence[int] | None = None,
        dim: Sequence[int] = (-2, -1),
        norm: Norm = None,
        *,
        axes: Dims | None = None,
    ) -> T:
        """The real signal of a one-sided spectrum, over two dims."""
        return self._transform("fft.c2r", input, s, _either(input, dim, (-2, -1), axes), norm, forward=False)

    def irfftn(
        self,
        input: T,
        s: Sequence[int] | None = None,
        dim: Dims | None = None,
        norm: Norm = None,
        *,
        axes: Dims | None = None,
    ) -> T:
        """The real signal of a one-sided spectrum, over `dim`, else the last `len(s)` dims, else all."""
        return self._transform("fft.c2r", input, s, _either(input, dim, None, axes), norm, forward=False)

    def hfft(self, input: T, n: int | None = None, dim: int = -1, norm: Norm = None, *, axis: int | None = None) -> T:
        """The real spectrum of a one-sided Hermitian signal, along one dim."""
        return self._transform(
            "fft.c2r", input, _one_length(input, n), _either(input, dim, -1, axis), norm, forward=True
        )

    def hfft2(
        self,
        input: T,
        s: Sequence[int] | None = None,
        dim: Sequence[int] = (-2, -1),
        norm: Norm = None,
        *,
        axes: Dims | None = None,
    ) -> T:
        """The real spectrum of a one-sided Hermitian signal, over two dims."""
        return self._transform("fft.c2r", input, s, _either(input, dim, (-2, -1), axes), norm, forward=True)

    def hfftn(
        self,
        input: T,
        s: Sequence[int] | None = None,
        dim: Dims | None = None,
        norm: Norm = None,
        *,
        axes: Dims | None = None,
    ) -> T:
        """The real spectrum of a one-sided Hermitian signal, over `dim`, else the last `len(s)` dims, else all."""
        return self._transform("fft.c2r", input, s, _either(input, dim, None, axes), norm, forward=True)

    def ihfft(self, input: T, n: int | None = None, dim: int = -1, norm: Norm = None, *, axis: int | None = None) -> T:
        """The one-sided inverse transform of real input, along one dim."""
        return self._transform(
            "fft.r2c", input, _one_length(input, n), _either(input, dim, -1, axis), norm, forward=False
        )

    def ihfft2(
        self,
        input: T,
        s: Sequence[int] | None = None,
        dim: Sequence[int] = (-2, -1),
        norm: Norm = None,
        *,
        axes: Dims | None = None,
    ) -> T:
        """The one-sided inverse transform of real input, over two dims."""
        return self._transform("fft.r2c", input, s, _either(input, dim, (-2, -1), axes), norm, forward=False)

    def ihfftn(
        self,
        input: T,
        s: Sequence[int] | None = None,
        dim: Dims | None = None,
        norm: Norm = None,
        *,
        axes: Dims | None = None,
    ) -> T:
        """The one-sided inverse transform of real input, over `dim`, else the last `len(s)` dims, else all."""
        return self._transform("fft.r2c", input, s, _either(input, dim, None, axes), norm, forward=False)

    def fftshift(self, input: T, dim: Dims | None = None, *, axes: Dims | None = None) -> T:
        """Moves the zero frequency to the middle of `dim`, or of every dim."""
        return self._apply("fft.fftshift", input, dim=_either(input, dim, None, axes))

    def ifftshift(self, input: T, dim: Dims | None = None, *, axes: Dims | None = None) -> T:
        """Undoes `fftshift`."""
        return self._apply("fft.ifftshift", input, dim=_either(input, dim, None, axes))
