"""The cosine and sine transforms of `remote.fft`, with SciPy's arguments."""

from typing import Any, Literal

from gradwire.api.ops.base import Dims, OpGroup, T, Tensor, integer_argument, integers_argument, operand_spec, refusal

Norm = Literal["", "backward", "forward", "ortho"] | None


def one_length(x: Tensor, n: int | None, op: str = "fft", name: str = "n") -> list[int] | None:
    # In a list of lengths, -1 would keep the input's.
    if n == -1:
        raise refusal(op, x, f"{name} is -1; expected at least 1")
    return None if n is None else [n]


def transformed_dims(op: str, x: Tensor, dim: Any, lengths: Any) -> Any:
    """`dim`, else the last `len(lengths)` dims, else all."""
    if dim is not None:
        return dim
    if lengths is None:
        return range(operand_spec(op, x).ndim)
    return range(-len(integers_argument(op, x, "s", lengths)), 0)


class CosineOps(OpGroup):
    """The cosine and sine transforms take the arguments of `scipy.fft`.

    `type` is 1, 2, 3 or 4. `orthogonalize` defaults to True if `norm` is "ortho". `overwrite_x` and `workers` are
    accepted, and have no effect.
    """

    def _along_one_axis(self, op: str, x: Tensor, n: int | None, axis: int, **attributes: Any) -> Tensor:
        return self._over_axes(op, x, one_length(x, n, op), integer_argument(op, x, "axis", axis), **attributes)

    def _over_axes(self, op: str, x: Tensor, lengths: Any, dim: Any, **attributes: Any) -> Tensor:
        return self._apply(op, x, dim=transformed_dims(op, x, dim, lengths), lengths=lengths, **attributes)

    def dct(
        self,
        x: T,
        type: int = 2,
        n: int | None = None,
        axis: int = -1,
        norm: Norm = None,
        overwrite_x: bool = False,
        workers: int | None = None,
        orthogonalize: bool | None = None,
    ) -> T:
        """The cosine transform along `axis`. `n` crops or zero-pads the input first."""
        return self._along_one_axis("fft.dct", x, n, axis, type=type, norm=norm, orthogonalize=orthogonalize)

    def dctn(
        self,
        x: T,
        type: int = 2,
        s: Dims | None = None,
        axes: Dims | None = None,
        norm: Norm = None,
        overwrite_x: bool = False,
        workers: int | None = None,
        orthogonalize: bool | None = None,
    ) -> T:
        """The cosine transform over `axes`: by default all axes, or the last `len(s)`."""
        return self._over_axes("fft.dct", x, s, axes, type=type, norm=norm, orthogonalize=orthogonalize)

    def idct(
        self,
        x: T,
        type: int = 2,
        n: int | None = None,
        axis: int = -1,
        norm: Norm = None,
        overwrite_x: bool = False,
        workers: int | None = None,
        orthogonalize: bool | None = None,
    ) -> T:
        """The inverse cosine transform along `axis`. `n` crops or zero-pads the input first."""
        return self._along_one_axis(
            "fft.dct", x, n, axis, type=type, norm=norm, orthogonalize=orthogonalize, inverse=True
        )

    def idctn(
        self,
        x: T,
        type: int = 2,
        s: Dims | None = None,
        axes: Dims | None = None,
        norm: Norm = None,
        overwrite_x: bool = False,
        workers: int | None = None,
        orthogonalize: bool | None = None,
    ) -> T:
        """The inverse cosine transform over `axes`: by default all axes, or the last `len(s)`."""
        return self._over_axes("fft.dct", x, s, axes, type=type, norm=norm, orthogonalize=orthogonalize, inverse=True)

    def dst(
        self,
        x: T,
        type: int = 2,
        n: int | None = None,
        axis: int = -1,
        norm: Norm = None,
        overwrite_x: bool = False,
        workers: int | None = None,
        orthogonalize: bool | None = None,
    ) -> T:
        """The sine transform along `axis`. `n` crops or zero-pads the input first."""
        return self._along_one_axis("fft.dst", x, n, axis, type=type, norm=norm, orthogonalize=orthogonalize)

    def dstn(
        self,
        x: T,
        type: int = 2,
        s: Dims | None = None,
        axes: Dims | None = None,
        norm: Norm = None,
        overwrite_x: bool = False,
        workers: int | None = None,
        orthogonalize: bool | None = None,
    ) -> T:
        """The sine transform over `axes`: by default all axes, or the last `len(s)`."""
        return self._over_axes("fft.dst", x, s, axes, type=type, norm=norm, orthogonalize=orthogonalize)

    def idst(
        self,
        x: T,
        type: int = 2,
        n: int | None = None,
        axis: int = -1,
        norm: Norm = None,
        overwrite_x: bool = False,
        workers: int | None = None,
        orthogonalize: bool | None = None,
    ) -> T:
        """The inverse sine transform along `axis`. `n` crops or zero-pads the input first."""
        return self._along_one_axis(
            "fft.dst", x, n, axis, type=type, norm=norm, orthogonalize=orthogonalize, inverse=True
        )

    def idstn(
        self,
        x: T,
        type: int = 2,
        s: Dims | None = None,
        axes: Dims | None = None,
        norm: Norm = None,
        overwrite_x: bool = False,
        workers: int | None = None,
        orthogonalize: bool | None = None,
    ) -> T:
        """The inverse sine transform over `axes`: by default all axes, or the last `len(s)`."""
        return self._over_axes("fft.dst", x, s, axes, type=type, norm=norm, orthogonalize=orthogonalize, inverse=True)
