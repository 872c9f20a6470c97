"""The three Fourier transforms, the cosine and sine transforms, and the shifts."""

from functools import lru_cache

from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.op import LINEAR
from gradwire_protos.ir.spec import Shape, Spec
from gradwire_protos.ops.common import require, wrap_dims
from gradwire_protos.ops.registry import along_dims


@lru_cache(64)
def signal_lengths(shape: Shape, dim: Shape, lengths: Shape, *, from_half: bool = False) -> dict[int, int]:
    """The full length of each transformed dim, in the order listed. Callers share it, and must not change it."""
    require(shape and dim, "there must be a dim to transform")
    dims = wrap_dims(dim, len(shape))
    if lengths and len(lengths) != len(dims):
        raise InvalidArgument(f"{len(lengths)} lengths are given for {len(dims)} dims")
    signal = {}
    for d, length in zip(dims, lengths or (-1,) * len(dims), strict=True):
        if length == -1:
            length = 2 * (shape[d] - 1) if from_half and d == dims[-1] else shape[d]
        if length < 1:
            raise InvalidArgument(f"the transform along dim {d} has length {length}; expected at least 1")
        signal[d] = length
    return signal


def halved(signal: dict[int, int]) -> dict[int, int]:
    """The lengths of a one-sided spectrum."""
    last = next(reversed(signal))
    return {**signal, last: signal[last] // 2 + 1}


def resized(shape: Shape, lengths: dict[int, int]) -> Shape:
    return tuple([lengths.get(d, length) for d, length in enumerate(shape)])


def _check_norm(norm: str) -> None:
    if norm not in ("", "backward", "forward", "ortho"):
        raise InvalidArgument(f"norm is {norm!r}; expected None, 'backward', 'forward' or 'ortho'")


@along_dims("fft.c2c", reads=LINEAR, sparse=False)
def c2c(x: Spec, *, dim: Shape, lengths: Shape, norm: str = "", forward: bool = True) -> Spec:
    _check_norm(norm)
    return Spec(dtypes.complex_of(x.dtype), resized(x.shape, signal_lengths(x.shape, dim, lengths)))


@along_dims("fft.r2c", reads=LINEAR, sparse=False)
def r2c(x: Spec, *, dim: Shape, lengths: Shape, norm: str = "", forward: bool = True, onesided: bool = True) -> Spec:
    _check_norm(norm)
    require(not x.dtype.is_complex, "x must be real; c2c transforms complex input")
    signal = signal_lengths(x.shape, dim, lengths)
    return Spec(dtypes.complex_of(x.dtype), resized(x.shape, halved(signal) if onesided else signal))


@along_dims("fft.c2r", reads=LINEAR, sparse=False)
def c2r(x: Spec, *, dim: Shape, lengths: Shape, norm: str = "", forward: bool = False) -> Spec:
    _check_norm(norm)
    signal = signal_lengths(x.shape, dim, lengths, from_half=True)
    return Spec(dtypes.real_of(dtypes.complex_of(x.dtype)), resized(x.shape, signal))


@along_dims("fft.dst", reads=LINEAR, sparse=False)
def dst(
    x: Spec,
    *,
    dim: Shape,
    lengths: Shape,
    type: int = 2,
    norm: str = "",
    inverse: bool = False,
    orthogonalize: bool | None = None,
) -> Spec:
    _check_norm(norm)
    require(1 <= type <= 4, f"type is {type}; expected 1, 2, 3 or 4")
    spectrum = dtypes.complex_of(x.dtype)
    shape = resized(x.shape, signal_lengths(x.shape, dim, lengths))
    return Spec(spectrum if x.dtype.is_complex else dtypes.real_of(spectrum), shape)


@along_dims("fft.dct", reads=LINEAR, sparse=False)
def dct(
    x: Spec,
    *,
    dim: Shape,
    lengths: Shape,
    type: int = 2,
    norm: str = "",
    inverse: bool = False,
    orthogonalize: bool | None = None,
) -> Spec:
    result = dst(x, dim=dim, lengths=lengths, type=type, norm=norm)
    require(type != 1 or all(result.shape[each] > 1 for each in dim), "type 1 needs a length of at least 2")
    return result


@along_dims("fft.fftshift", "fft.ifftshift", reads=LINEAR, sparse=False)
def shift(x: Spec, *, dim: Shape) -> Spec:
    wrap_dims(dim, x.ndim)
    return x
