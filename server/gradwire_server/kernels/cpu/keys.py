"""Sorting, dividing and counting keys, where NumPy is several times as fast as torch."""

import numpy as np
import torch
from torch import Tensor

from gradwire_protos.ir.indices import Array
from gradwire_server.kernels.cpu.blocks import THREADS, map_blocks

# Fewer keys than this are not worth handing to another thread.
_BLOCK_KEYS = 1 << 16


def quotient(keys: Tensor, divisor: int) -> Tensor:
    # NumPy divides by a constant with vector multiplications.
    return torch.from_numpy(keys.numpy() // divisor)


def _halves(values: Array) -> tuple[Array, Array]:
    """Moves the smaller half of the values to the front."""
    middle = len(values) // 2
    values.partition(middle)
    return values[:middle], values[middle:]


def _sort_on_all_cores(values: Array) -> None:
    parts = [values]
    while len(parts) < THREADS and len(parts[0]) >= 2 * _BLOCK_KEYS:
        parts = [half for pair in map_blocks(_halves, parts) for half in pair]
    map_blocks(np.ndarray.sort, parts)


def sort_keys(keys: Tensor, bound: int) -> tuple[Tensor, Tensor]:
    bits = len(keys).bit_length()
    if bound << bits > 2**63:
        return torch.sort(keys.long(), stable=True)
    # With its position in the low bits, each key can go through NumPy's vectorised sort of plain values.
    packed, order = np.left_shift(keys.numpy(), bits, dtype=np.int64), np.arange(len(keys))
    packed |= order
    _sort_on_all_cores(packed)
    np.bitwise_and(packed, (1 << bits) - 1, out=order)
    packed >>= bits
    return torch.from_numpy(packed), torch.from_numpy(order)


def offsets(sorted_rows: Tensor, count: int) -> Tensor:
    crow = np.zeros(count + 1, np.int64)
    np.cumsum(np.bincount(sorted_rows.numpy(), minlength=count), out=crow[1:])
    return torch.from_numpy(crow)


def most_repeats(slots: Tensor) -> int:
    return int(np.bincount(slots.numpy()).max(initial=0))
