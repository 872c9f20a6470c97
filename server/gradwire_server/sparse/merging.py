"""Unions and intersections of patterns."""

from math import prod

import numpy as np
import torch
from torch import Tensor

from gradwire_protos.ir.indices import Array
from gradwire_server.kernels.cpu.blocks import map_blocks
from gradwire_server.sparse.pattern import Pattern, grouped, sort_keys

# The temporaries of a block fit in a core's cache.
_BLOCK_KEYS = 1 << 15

Merged = tuple[Pattern, Tensor, Tensor]


def union(first: Pattern, second: Pattern) -> Merged:
    """The union, and where the entries of each pattern fall in it."""
    return _in_blocks(first, second, is_union=True) if first.keys.is_cpu else union_by_sorting(first, second)


def intersection(first: Pattern, second: Pattern) -> Merged:
    """The intersection, and which entries of each pattern make it up."""
    return _in_blocks(first, second, is_union=False) if first.keys.is_cpu else intersection_by_sorting(first, second)


def union_by_sorting(first: Pattern, second: Pattern) -> Merged:
    pattern, slots = grouped(torch.cat([first.keys, second.keys]), first.shape)
    return pattern, slots[: len(first)], slots[len(first) :]


def intersection_by_sorting(first: Pattern, second: Pattern) -> Merged:
    keys, order = sort_keys(torch.cat([first.keys, second.keys]), prod(first.shape))
    # The sort is stable, so of two equal keys the one from `first` comes first.
    shared = (keys[1:] == keys[:-1]).nonzero().squeeze(1)
    return Pattern(first.shape, keys[shared]), order[shared], order[shared + 1] - len(first)


def _merge(first: Array, second: Array) -> tuple[Array, Array]:
    # NumPy's stable sort finds the two sorted runs, and merges them in linear time.
    keys = np.concatenate([first, second])
    order = keys.argsort(kind="stable")
    return keys.take(order), order


def _unite(first: Array, second: Array) -> tuple[Array, Array, Array]:
    keys, order = _merge(first, second)
    is_new = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=is_new[1:])
    slots = np.empty_like(order)
    slots[order] = is_new.cumsum() - 1
    return keys.compress(is_new), slots[: len(first)], slots[len(first) :]


def _intersect(first: Array, second: Array) -> tuple[Array, Array, Array]:
    keys, order = _merge(first, second)
    shared = np.flatnonzero(keys[1:] == keys[:-1])
    return keys.take(shared), order.take(shared), order.take(shared + 1) - len(first)


def _in_blocks(first: Pattern, second: Pattern, *, is_union: bool) -> Merged:
    """Cuts both patterns at the same keys, and combines the pieces on all cores."""
    keys, combine = (first.keys.numpy(), second.keys.numpy()), _unite if is_union else _intersect
    cuts = max(keys, key=len)[_BLOCK_KEYS::_BLOCK_KEYS]
    pieces = [np.split(each, each.searchsorted(cuts)) for each in keys]
    combined, *positions = zip(*map_blocks(lambda pair: combine(*pair), list(zip(*pieces, strict=True))), strict=True)
    # Positions count from the start of their block: of the union, or else of their own pattern.
    for blocks, within in zip(positions, [combined] * 2 if is_union else pieces, strict=True):
        start = 0
        for block, piece in zip(blocks, within, strict=True):
            block += start
            start += len(piece)
    found, of_first, of_second = (torch.from_numpy(np.concatenate(blocks)) for blocks in (combined, *positions))
    return Pattern(first.shape, found), of_first, of_second
