"""A convolution and its gradients on the CPU, tile by tile."""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from gradwire_protos.ir.spec import Shape
from gradwire_server.kernels.cpu.convolution_tiles import Geometry, Role, Tile, even_cuts, tiling_of


class _Part(NamedTuple):
    """Where one tile lies."""

    tile: Tile
    # In each tensor, seen with a dim for its groups.
    slices: Mapping[Role, tuple[slice, ...]]
    # Of what its windows cover, the part that is not padding. None if torch does the padding.
    inside: tuple[slice, ...] | None


def _parts(geometry: Geometry, size: Tile) -> Iterator[_Part]:
    window, pads_itself = geometry.window, geometry.pads_itself(size)
    whole, steps = ((each.samples, each.groups, *each[3:], *each.places) for each in (geometry.whole, size))
    for cut in product(*map(even_cuts, whole, steps)):
        samples, groups, narrow, wide, *places = cut
        lengths = [each.stop - each.start for each in cut]
        tile = Tile(lengths[0], lengths[1], tuple(lengths[4:]), lengths[2], lengths[3])
        read, inside = [], []
        for dim, covered in enumerate(() if pads_itself else geometry.covered(tile.places)):
            first = places[dim].start * window.stride[dim] - window.padding[dim]
            start, stop = (min(max(at, 0), geometry.wide_lengths[dim]) for at in (first, first + covered))
            read.append(slice(start, stop))
            inside.append(slice(start - first, stop - first) if stop > start else slice(0))
        slices = {
            Role.WIDE: (samples, groups, wide, *read),
            Role.NARROW: (samples, groups, narrow, *places),
            Role.WEIGHT: (groups, narrow, wide),
        }
        yield _Part(tile, slices, None if pads_itself else (*[slice(None)] * 3, *inside))


def _merged(shape: Shape, role: Role) -> Shape:
    """The shape without its dim for the groups."""
    at = 0 if role is Role.WEIGHT else 1
    return (*shape[:at], shape[at] * shape[at + 1], *shape[at + 2 :])


def _operand(geometry: Geometry, part: _Part, role: Role, whole: Tensor) -> Tensor:
    piece = whole.view(geometry.shape(role))[part.slices[role]]
    if role is Role.WIDE and part.inside:
        padded = piece.new_zeros(geometry.shape(role, part.tile))
        padded[part.inside] = piece
        piece = padded
    return piece.contiguous().view(_merged(tuple(piece.shape), role))


def _of_tile(geometry: Geometry, made: Role, tile: Tile, given: Mapping[Role, Tensor]) -> Tensor:
    window, zeros = geometry.window, (0,) * len(tile.places)
    padding, rest = (window.padding, geometry.uncovered) if geometry.pads_itself(tile) else (zeros, zeros)
    common = window.stride, padding, window.dilation
    if made is Role.NARROW:
        return torch.convolution(given[Role.WIDE], given[Role.WEIGHT], None, *common, False, zeros, tile.groups)
    if made is Role.WIDE:
        return torch.convolution(given[Role.NARROW], given[Role.WEIGHT], None, *common, True, rest, tile.groups)
    # Only the shape of the weight is read.
    weight = given[Role.WIDE].new_empty(_merged(geometry.shape(made, tile), made))
    gradient: Tensor = torch.ops.aten.convolution_backward.default(
        given[Role.NARROW], given[Role.WIDE], weight, None, *common, False, zeros, tile.groups, [False, True, False]
    )[1]
    return gradient


def by_tiles(geometry: Geometry, made: Role, given: Mapping[Role, Tensor]) -> Tensor:
    """The tensor of one role, from those of the other two."""
    size, is_whole, _ = tiling_of(geometry, made)
    if is_whole:
        return _of_tile(geometry, made, size, given)
    given = {role: x.contiguous() for role, x in given.items()}
    result = next(iter(given.values())).new_zeros(_merged(geometry.shape(made), made))
    for part in _parts(geometry, size):
        operands = {role: _operand(geometry, part, role, x) for role, x in given.items()}
        found = _of_tile(geometry, made, part.tile, operands)
        target = result.view(geometry.shape(made))[part.slices[made]]
        if made is Role.WIDE and part.inside:
            target += found.reshape(geometry.shape(made, part.tile))[part.inside]
        else:
            target += found.reshape(target.shape)
        # They would otherwise live on beside the next tile's.
        del operands, found
    return result
