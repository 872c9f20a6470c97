"""The three Fourier transforms, on which torch builds all of `torch.fft` and `stft`."""

from torch import Tensor

from gradwire.frontends.torch.device.lowerings.table import Ints, lowers
from gradwire.frontends.torch.device.recording import run


def _norm(scaling: int, forward: bool) -> str:
    """ATen's codes divide by 1, by the root of the length, or by the length, whatever the direction."""
    return ("backward", "ortho", "forward")[scaling if forward else 2 - scaling]


@lowers("_fft_c2c")
def c2c(x: Tensor, dims: Ints, scaling: int, forward: bool) -> Tensor:
    return run("fft.c2c", x, dim=dims, norm=_norm(scaling, forward), forward=forward) if dims else x.clone()


@lowers("_fft_r2c")
def r2c(x: Tensor, dims: Ints, scaling: int, onesided: bool) -> Tensor:
    return run("fft.r2c", x, dim=dims, norm=_norm(scaling, True), onesided=onesided)


@lowers("_fft_c2r")
def c2r(x: Tensor, dims: Ints, scaling: int, last_length: int) -> Tensor:
    return run("fft.c2r", x, dim=dims, lengths=(*[-1] * (len(dims) - 1), last_length), norm=_norm(scaling, False))
