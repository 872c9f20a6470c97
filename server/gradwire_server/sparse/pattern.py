"""Where a sparse tensor's entries are, and the index work on that."""

from collections.abc import Callable, Hashable, Sequence
from math import prod
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from gradwire_protos.ir.spec import Shape

T = TypeVar("T")


class Memo:
    """Remembers derived forms, so that a pinned tensor pays for them once."""

    def __init__(self) -> None:
        self._derived: dict[Hashable, Any] = {}

    def derive(self, key: Hashable, compute: Callable[[], T]) -> T:
        # Threads that race here compute the same thing, so no lock is needed.
        if key not in self._derived:
            self._derived[key] = compute()
        derived: T = self._derived[key]
        return derived


class Pattern(Memo):
    """Distinct positions within `shape`, as sorted row-major offsets."""

    def __init__(self, shape: Shape, keys: Tensor) -> None:
        super().__init__()
        self.shape = shape
        self.keys = keys

    def __len__(self) -> int:
        return self.keys.shape[0]

    def coordinate(self, dim: int) -> Tensor:
        stride = prod(self.shape[dim + 1 :])
        coordinate = divide(self.keys, stride)[0] if stride > 1 else self.keys
        return divide(coordinate, self.shape[dim])[1] if dim else coordinate

    def keys_over(self, dims: Sequence[int]) -> Tensor:
        """Each entry's row-major offset within the given dims alone."""
        if list(dims) == list(range(len(self.shape))):
            return self.keys
        return ravel([self.coordinate(d) for d in dims], [self.shape[d] for d in dims], like=self.keys)

    def permuted(self, dims: tuple[int, ...]) -> tuple["Pattern", Tensor]:
        """The pattern with its dims in this order, and where each of its entries comes from."""

        def compute() -> tuple[Pattern, Tensor]:
            shape = tuple(self.shape[d] for d in dims)
            keys, order = sort_keys(self.keys_over(dims), prod(shape))
            return Pattern(shape, keys), order

        return self.derive(dims, compute)


def divide(keys: Tensor, divisor: int) -> tuple[Tensor, Tensor]:
    """Quotient and remainder of keys that are not negative."""
    divisor = max(divisor, 1)
    # NumPy divides by a constant with vector multiplications, several times as fast as torch.
    quotient = torch.from_numpy(keys.numpy() // divisor) if keys.is_cpu else keys.div(divisor, rounding_mode="trunc")
    return quotient, keys.sub(quotient, alpha=divisor)


def ravel(coordinates: Sequence[Tensor], shape: Sequence[int], like: Tensor) -> Tensor:
    """Row-major offsets, in new memory. `like` gives their number and device."""
    if not coordinates:
        return torch.zeros(like.shape[-1], dtype=torch.int64, device=like.device)
    keys = coordinates[0].to(torch.int64, copy=True)
    for coordinate, length in zip(coordinates[1:], shape[1:], strict=True):
        keys.mul_(length).add_(coordinate)
    return keys


def arange(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, device=like.device)


def sort_keys(keys: Tensor, bound: int) -> tuple[Tensor, Tensor]:
    """A stable sort of keys below `bound`: the sorted keys, and where each came from."""
    bits = len(keys).bit_length()
    if not keys.is_cpu or bound << bits > 2**63:
        return torch.sort(keys, stable=True)
    # With its position in the low bits, each key can go through NumPy's vectorised sort of plain values.
    packed = np.left_shift(keys.numpy(), bits, dtype=np.int64)
    packed |= np.arange(len(keys))
    packed.sort()
    order = packed & ((1 << bits) - 1)
    packed >>= bits
    return torch.from_numpy(packed), torch.from_numpy(order)


def distinct(keys: Tensor, shape: Shape) -> tuple[Pattern, Tensor | None]:
    """The pattern of any keys, and the entry that each key falls on: None if that is its own position."""
    if bool((keys[1:] > keys[:-1]).all()):
        return Pattern(shape, keys), None
    ordered, order = sort_keys(keys, prod(shape))
    unique, runs = torch.unique_consecutive(ordered, return_inverse=True)
    return Pattern(shape, unique), torch.empty_like(order).scatter_(0, order, runs)


def grouped(keys: Tensor, shape: Shape) -> tuple[Pattern, Tensor]:
    pattern, slots = distinct(keys, shape)
    return pattern, arange(len(keys), keys) if slots is None else slots


def same(first: Pattern, second: Pattern) -> bool:
    return first is second or torch.equal(first.keys, second.keys)


def offsets(sorted_rows: Tensor, row_count: int) -> Tensor:
    """CSR's crow."""
    crow = torch.zeros(row_count + 1, dtype=torch.int64, device=sorted_rows.device)
    torch.cumsum(torch.bincount(sorted_rows, minlength=row_count), 0, out=crow[1:])
    return crow


def index_keys(index: Sequence[Tensor], shape: Shape) -> Tensor:
    """The keys of checked COO or CSR index arrays."""
    if len(index) == 1:
        return ravel(index[0].unbind(0), shape, like=index[0])
    crow, col = index
    lengths = crow.reshape(-1, shape[-2] + 1).diff(dim=1).reshape(-1).long()
    return torch.repeat_interleave(lengths, output_size=len(col)).mul_(shape[-1]).add_(col)


def coo_index(pattern: Pattern, dtype: torch.dtype) -> tuple[Tensor]:
    indices = torch.empty(len(pattern.shape), len(pattern), dtype=dtype, device=pattern.keys.device)
    rest = pattern.keys
    for dim in reversed(range(len(pattern.shape))):
        rest, indices[dim] = divide(rest, pattern.shape[dim]) if dim else (rest, rest)
    return (indices,)


def csr_index(pattern: Pattern, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    *batch, rows, columns = pattern.shape
    row, col = divide(pattern.keys, columns)
    lengths = torch.bincount(row, minlength=prod(batch) * rows).reshape(prod(batch), rows)
    crow = torch.nn.functional.pad(lengths.cumsum(1), (1, 0))
    return crow.reshape(-1).to(dtype), col.to(dtype)
