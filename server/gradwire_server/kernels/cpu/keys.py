"""Sorting, dividing and counting keys, where NumPy is several times as fast as torch."""

import numpy as np
import torch
from torch import Tensor

from gradwire_server.kernels.cpu.sorting import sort_words


def quotient(keys: Tensor, divisor: int) -> Tensor:
    # NumPy divides by a constant with vector multiplications.
    return torch.from_numpy(keys.numpy() // divisor)


def sort_keys(keys: Tensor, bound: int) -> tuple[Tensor, Tensor]:
    bits = len(keys).bit_length()
    if bound << bits > 2**63:
        return torch.sort(keys.long(), stable=True)
    # Each key carries its position in the low bits of one word, since plain values sort fastest.
    words, order = np.left_shift(keys.numpy(), bits, dtype=np.int64), np.arange(len(keys))
    words |= order
    sort_words(words, order, range(bits, bits + max(bound - 1, 1).bit_length()))
    np.bitwise_and(words, (1 << bits) - 1, out=order)
    words >>= bits
    return torch.from_numpy(words), torch.from_numpy(order)


def offsets(sorted_rows: Tensor, count: int) -> Tensor:
    crow = np.zeros(count + 1, np.int64)
    np.cumsum(np.bincount(sorted_rows.numpy(), minlength=count), out=crow[1:])
    return torch.from_numpy(crow)


def most_repeats(slots: Tensor) -> int:
    return int(np.bincount(slots.numpy()).max(initial=0))
