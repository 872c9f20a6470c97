"""Sorting and merging of keys. A merge searches each sorted array for the other's keys, and sorts nothing."""

import torch
from torch import Tensor

from gradwire_protos.errors import LimitExceeded

LONGEST_SORT = 2**31 - 1


def comparable(values: Tensor) -> Tensor:
    """CUDA's radix sort goes by bits: it would put -0 before 0, and a NaN with its sign bit set first."""
    return (values + 0.0).nan_to_num_(torch.nan, torch.inf, -torch.inf) if values.is_floating_point() else values


def quotient(keys: Tensor, divisor: int) -> Tensor:
    return keys.div(divisor, rounding_mode="trunc")


def require_sortable(length: int) -> None:
    if length > LONGEST_SORT:
        raise LimitExceeded(f"this needs a sort of {length} values, and CUDA sorts at most {LONGEST_SORT} at once")


def sort_keys(keys: Tensor, bound: int) -> tuple[Tensor, Tensor]:
    require_sortable(len(keys))
    # A radix sort takes a pass for each byte.
    ordered, order = torch.sort(keys.int() if bound <= 2**31 else keys, stable=True)
    return ordered.long(), order


def offsets(sorted_rows: Tensor, count: int) -> Tensor:
    # `bincount` would wait for the device, to learn the largest row.
    return torch.searchsorted(sorted_rows, torch.arange(count + 1, dtype=sorted_rows.dtype, device=sorted_rows.device))


def _search(keys: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """For each wanted key, how many of `keys` are smaller, and whether it is among them."""
    smaller = torch.searchsorted(keys, wanted)
    if not len(keys):
        return smaller, torch.zeros_like(wanted, dtype=torch.bool)
    return smaller, keys.index_select(0, smaller.clamp(max=len(keys) - 1)) == wanted


def union(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    # A key's position is the number of smaller keys in `first`, plus that of smaller keys in `second` alone.
    of_second, is_shared = _search(first, second)
    added = second.new_zeros(len(second) + 1)
    torch.cumsum(~is_shared, 0, out=added[1:])
    of_second += added[:-1]
    of_first = added.index_select(0, torch.searchsorted(second, first))
    of_first += torch.arange(len(first), device=first.device)
    keys = first.new_empty(len(first) + int(added[-1]))
    return keys.index_copy_(0, of_first, first).index_copy_(0, of_second, second), of_first, of_second


def intersection(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    if len(first) < len(second):
        keys, in_second, in_first = intersection(second, first)
        return keys, in_first, in_second
    smaller, is_shared = _search(first, second)
    in_second = is_shared.nonzero().squeeze(1)
    return second.index_select(0, in_second), smaller.index_select(0, in_second), in_second
