"""The ops that reshape, join, repeat and rearrange dense tensors."""

from collections.abc import Sequence
from math import prod
from typing import Any, Literal

import numpy as np

from gradwire.api.ops.base import (
    Dims,
    OpGroup,
    T,
    Tensor,
    composed,
    dim_argument,
    dims_argument,
    integer_argument,
    integers_argument,
    operand_spec,
    refusal,
)
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.dtypes import Number
from gradwire_protos.ir.spec import Shape

_PAD_MODES = ("constant", "reflect", "replicate", "circular", "symmetric")


class ArrangingOps(OpGroup):
    def reshape(self, x: T, shape: Dims) -> T:
        """The values of `x` in a new shape. One length may be -1, and is then inferred."""
        return self._apply("reshape", x, shape=shape)

    def flatten(self, x: T, start_dim: int = 0, end_dim: int = -1) -> T:
        """`x` with the dims from `start_dim` to `end_dim` merged into one."""
        shape: Shape = operand_spec("flatten", x).shape
        first: int = dim_argument("flatten", x, start_dim)
        last: int = dim_argument("flatten", x, end_dim)
        if first > last:
            raise refusal("flatten", x, "start_dim comes after end_dim")
        return self._apply("reshape", x, shape=(*shape[:first], prod(shape[first : last + 1]), *shape[last + 1 :]))

    def squeeze(self, x: T, dim: Dims | None = None) -> T:
        """`x` without its dims of length 1. With `dim`, only those dims are dropped, and only if their length is 1."""
        shape = operand_spec("squeeze", x).shape
        dims = range(len(shape)) if dim is None else dims_argument("squeeze", x, dim)
        return self._apply(
            "reshape", x, shape=[length for d, length in enumerate(shape) if length != 1 or d not in dims]
        )

    def unsqueeze(self, x: T, dim: int) -> T:
        """`x` with a new dim of length 1."""
        shape: Shape = operand_spec("unsqueeze", x).shape
        d: int = dim_argument("unsqueeze", x, dim, added=1)
        return self._apply("reshape", x, shape=(*shape[:d], 1, *shape[d:]))

    def permute(self, x: T, dims: Sequence[int]) -> T:
        """`x` with its dims in this order."""
        return self._apply("permute", x, dims=dims)

    def movedim(self, x: T, source: Dims, destination: Dims) -> T:
        """`x` with the dims `source` moved to `destination`. The other dims keep their order."""
        moved, places = dims_argument("movedim", x, source), dims_argument("movedim", x, destination)
        if len(moved) != len(places):
            raise refusal("movedim", x, f"there are {len(places)} destinations for {len(moved)} dims")
        ndim, placed = operand_spec("movedim", x).ndim, dict(zip(places, moved, strict=True))
        others = (d for d in range(ndim) if d not in moved)
        return self._apply("permute", x, dims=[placed[d] if d in placed else next(others) for d in range(ndim)])

    def broadcast_to(self, x: T, shape: Dims) -> T:
        """`x` broadcast to `shape`."""
        return self._apply("expand", x, shape=shape)

    @composed
    def tile(self, x: T, dims: Dims) -> T:
        """`x` repeated `dims[i]` times along each dim. A shorter `dims` applies to the last dims."""
        shape, times = operand_spec("tile", x).shape, integers_argument("tile", x, "dims", dims)
        ndim = max(len(shape), len(times))
        shape, times = ((1,) * (ndim - len(each)) + each for each in (shape, times))
        pairs = list(zip(times, shape, strict=True))
        spaced = self._apply("reshape", x, shape=[each for length in shape for each in (1, length)])
        repeated = self._apply("expand", spaced, shape=[each for pair in pairs for each in pair])
        return self._apply("reshape", repeated, shape=list(map(prod, pairs)))

    def flip(self, x: T, dims: Dims) -> T:
        """`x` in reverse order along these dims."""
        shape, flipped = operand_spec("flip", x).shape, dims_argument("flip", x, dims)
        starts = [length - 1 if d in flipped else 0 for d, length in enumerate(shape)]
        steps = [-1 if d in flipped else 1 for d in range(len(shape))]
        return self._apply("slice", x, starts=starts, counts=shape, steps=steps)

    def roll(self, x: T, shifts: Dims, dims: Dims | None = None) -> T:
        """`x` shifted cyclically along `dims`. Without `dims`, the flattened values are shifted."""
        return self._apply("roll", x, shifts=shifts, dims=dims)

    def cat(self, tensors: Sequence[T], dim: int = 0) -> T:
        """The tensors joined along `dim`."""
        return self._apply("cat", *tensors, dim=dim)

    @composed
    def stack(self, tensors: Sequence[T], dim: int = 0) -> T:
        """Tensors of one shape joined along a new dim."""
        shapes = {operand_spec("stack", x).shape for x in tensors}
        if len(shapes) != 1:
            raise InvalidArgument(f"stack: expected one or more tensors of one shape, but they have {sorted(shapes)}")
        d = dim_argument("stack", tensors[0], dim, added=1)
        return self._apply("cat", *[self.unsqueeze(x, d) for x in tensors], dim=d)

    def pad(
        self,
        x: T,
        pad: Sequence[int],
        mode: Literal["constant", "reflect", "replicate", "circular", "symmetric"] = "constant",
        value: Number | None = None,
    ) -> T:
        """`x` with padding. `pad` holds a width before and a width after for each dim, starting from the last dim.

        Negative widths crop. `value` fills the padding in the mode "constant". "reflect", "replicate" and "circular"
        are torch's modes, here for any dims and widths. "symmetric" is NumPy's reflection that repeats the edge.
        """
        _refuse_pairs(x, pad)
        if mode not in _PAD_MODES:
            raise refusal("pad", x, f"mode is {mode!r}; expected one of {', '.join(map(repr, _PAD_MODES))}")
        if mode == "constant":
            return self._apply("pad", x, pad=pad, value=value)
        if value:
            raise refusal("pad", x, f"mode is {mode!r}, which takes no value")
        return self._apply("pad_edges", x, pad=pad, mode=mode)

    @composed
    def diff(self, x: T, n: int = 1, dim: int = -1, prepend: T | None = None, append: T | None = None) -> T:
        """The `n`-th differences between neighbours along `dim`. For bools, whether the neighbours differ."""
        if n and not (prepend is None and append is None):
            x = self._apply("cat", *[part for part in (prepend, x, append) if part is not None], dim=dim)
        spec, d = operand_spec("diff", x), dim_argument("diff", x, dim)
        if integer_argument("diff", x, "n", n) < 0 or not spec.ndim:
            raise refusal("diff", x, f"n is {n}; expected 0 or more, and x to have a dim")
        length = spec.shape[d]
        for count in range(length - 1, max(length - n, 0) - 1, -1):
            later, earlier = self._narrowed(x, d, 1, count), self._narrowed(x, d, 0, count)
            x = self._apply("ne" if spec.dtype is dtypes.BOOL else "sub", later, earlier)
        return x


def _refuse_pairs(x: Tensor, pad: Any) -> None:
    if isinstance(pad, Sequence | np.ndarray) and np.array(pad, object).shape[1:] == (2,):
        flat = tuple(int(width) for pair in pad[::-1] for width in pair)
        raise refusal("pad", x, f"pad lists pairs, as NumPy's does; write {flat}, which starts from the last dim")
