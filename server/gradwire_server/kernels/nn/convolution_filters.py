"""A convolution of doubles that has one channel, which is a plain filter, as matrix products on any device.

torch would copy out every window, and cuDNN may take an FFT, which spreads a NaN. Here the K weights are folded into
a matrix, `w[r, c] = weights[r * width + c]`, and then

    partial[c, j] = sum(w[r, c] * x[j + r * width] for r),    out[i] = sum(partial[c, i + c] for c).

So an output moves about 2 * sqrt(K) elements rather than K. Unlike a Toeplitz matrix, `w` has no zeros of its own,
and each output is the sum of its own products only.
"""

from collections.abc import Iterator, Mapping
from itertools import product
from math import isqrt, prod
from typing import NamedTuple

import torch
from torch import Tensor

from gradwire_protos.ir.spec import Shape, row_major
from gradwire_server import backend
from gradwire_server.kernels.cpu.convolution_tiles import Geometry, Role, even_cuts

# The elements of a tile's larger matrix. A CPU's stays in its cache, and a GPU's is worth a launch.
_CPU_TILE, _GPU_TILE = 1 << 18, 1 << 23
# Beyond these, the product takes most of the time in any case.
_WIDEST, _MOST_ROWS = 64, 128
# About how much faster this method is than unfolding, and so how much of its work may go to padding.
_SPEED_UP = 8


class _Folding(NamedTuple):
    width: int
    # A box of the folded weights, less their last dim, and a box of the outputs. One product serves such a pair.
    rows: Shape
    outputs: Shape

    @property
    def columns(self) -> int:
        return prod(self.outputs[:-1]) * (self.outputs[-1] + self.width - 1)


def is_filter(geometry: Geometry) -> bool:
    (_, groups, _, narrow, wide), window = geometry.whole, geometry.window
    is_plain = {groups, narrow, wide, *window.stride, *window.dilation} == {1} and not any(window.padding)
    return is_plain and geometry.dtype is torch.float64


def _box(shape: Shape, most: int) -> Shape:
    """Of at most so many elements, and as long as it can be in the last dims."""
    box: Shape = ()
    for length in reversed(shape):
        box = (min(length, max(most // prod(box), 1)), *box)
    return box


def _boxes(shape: Shape, box: Shape) -> Iterator[tuple[slice, ...]]:
    return product(*map(even_cuts, shape, box))


def _folding(outputs: Shape, weights: Shape) -> _Folding:
    elements = _GPU_TILE if backend.active().is_for_gpu else _CPU_TILE
    # Each line of outputs takes `width - 1` more columns, so short lines get a narrow matrix.
    wanted = min(isqrt(prod(weights)), _WIDEST, outputs[-1] // 2 + 1)
    width = weights[-1] // max(round(weights[-1] / wanted), 1)
    rows = _box((*weights[:-1], weights[-1] // width), max(_MOST_ROWS, elements // prod(outputs)))
    return _Folding(width, rows, _box(outputs, elements // max(prod(rows), width)))


def _add_products(result: Tensor, x: Tensor, folded: Tensor, folding: _Folding) -> None:
    *rows, width = folded.shape
    *lines, length = result.shape
    shifted = x.as_strided((*rows, *lines, length + width - 1), (*x.stride()[:-1], width * x.stride(-1), *x.stride()))
    copies, partials = x.new_empty(prod(folding.rows) * folding.columns), x.new_empty(width * folding.columns)
    for piece in _boxes(tuple(rows), folding.rows):
        matrix = folded[piece].reshape(-1, width).T
        for tile in _boxes(tuple(result.shape), folding.outputs):
            read = shifted[(*piece, *tile[:-1], slice(tile[-1].start, tile[-1].stop + width - 1))]
            spans, target = tuple(read.shape[x.ndim :]), result[tile]
            copy = copies[: read.numel()].view(read.shape).copy_(read).view(-1, prod(spans))
            partial = torch.mm(matrix, copy, out=partials[: width * prod(spans)].view(width, -1))
            target += partial.as_strided((width, *target.shape), (prod(spans) + 1, *row_major(spans))).sum(0)


def _gives_zeros(x: Tensor, weights: Tensor) -> bool:
    """Clients correlate masks of infinities, and the upper digits of integers, which are mostly all zero."""
    if backend.active().is_for_gpu:
        return False
    return any(a.amax() == 0 == a.amin() and b.sum().isfinite() for a, b in ((weights, x), (x, weights)))


def _valid_shape(x: Shape, weights: Shape) -> Shape:
    return tuple([length - reach + 1 for length, reach in zip(x, weights, strict=True)])


def _correlation(x: Tensor, weights: Tensor) -> Tensor:
    """Along every dim, where the weights lie wholly within `x`."""
    outputs = _valid_shape(tuple(x.shape), tuple(weights.shape))
    result, folding = x.new_zeros(outputs), _folding(outputs, tuple(weights.shape))
    if _gives_zeros(x, weights):
        return result
    end = weights.shape[-1] - weights.shape[-1] % folding.width
    _add_products(result, x, weights[..., :end].unflatten(-1, (-1, folding.width)), folding)
    if end < weights.shape[-1]:
        _add_products(result, x[..., end:], weights[..., None, end:], folding)
    return result


def _data_and_weights(geometry: Geometry, made: Role) -> tuple[Role, Role]:
    """The wide side is the full convolution of the other two, so the smaller of them can serve as weights."""
    if made is not Role.WIDE:
        return Role.WIDE, Role.WEIGHT if made is Role.NARROW else Role.NARROW
    is_narrow_larger = prod(geometry.shape(Role.NARROW)) >= prod(geometry.shape(Role.WEIGHT))
    return (Role.NARROW, Role.WEIGHT) if is_narrow_larger else (Role.WEIGHT, Role.NARROW)


def suits(geometry: Geometry, made: Role) -> bool:
    """The wide side is made from a padded operand, which is mostly zeros if there are few places for a long window."""
    if not is_filter(geometry):
        return False
    sizes = {role: prod(geometry.shape(role)) for role in Role}
    products = sizes[made] * sizes[_data_and_weights(geometry, made)[1]]
    return products <= _SPEED_UP * sizes[Role.NARROW] * sizes[Role.WEIGHT]


def filtered(geometry: Geometry, made: Role, given: Mapping[Role, Tensor]) -> Tensor:
    """The tensor of one role, from those of the other two. The samples are one more dim of the correlation."""
    x, weights = (given[role] for role in _data_and_weights(geometry, made))
    if made is Role.WIDE:
        x = torch.nn.functional.pad(x, [length - 1 for length in reversed(weights.shape) for _ in range(2)])
        weights = weights.flip(tuple(range(weights.ndim)))
    return _correlation(x, weights)


def filter_bytes(geometry: Geometry, made: Role) -> int:
    weights, outputs = geometry.shape(_data_and_weights(geometry, made)[1]), geometry.shape(made)
    folding = _folding(outputs, weights)
    elements = (
        (prod(folding.rows) + folding.width) * folding.columns
        + prod(folding.rows) * folding.width
        + prod(folding.outputs)
    )
    # BLAS packs the factors of a product.
    elements += prod(folding.rows) * (folding.columns + folding.width)
    if made is Role.WIDE:
        elements += prod([length + reach - 1 for length, reach in zip(outputs, weights, strict=True)]) + prod(weights)
    return elements * geometry.dtype.itemsize
