"""Where a sparse tensor's entries are, and the index work on that."""

from collections.abc import Callable, Sequence
from math import prod
from typing import NamedTuple

import torch
from torch import Tensor

from gradwire_protos.ir.spec import Shape
from gradwire_server import backend
from gradwire_server.derived import Memo


class Compressed(NamedTuple):
    """CSR's index arrays, with every dim but the last counted as rows. They are int32 wherever that is enough."""

    crow: Tensor
    col: Tensor

    @classmethod
    def narrowed(cls, crow: Tensor, col: Tensor, columns: int) -> "Compressed":
        index_type = torch.int32 if max(len(crow), len(col), columns) < 2**31 else torch.int64
        return cls(crow.to(index_type).contiguous(), col.to(index_type).contiguous())

    @classmethod
    def of_sorted(cls, row: Tensor, col: Tensor, shape: tuple[int, int]) -> "Compressed":
        return cls.narrowed(backend.active().offsets(row, shape[0]), col, shape[1])

    def rows(self) -> Tensor:
        """The row of each entry."""
        return torch.repeat_interleave(self.crow.diff(), output_size=len(self.col))

    def keys(self, columns: int) -> Tensor:
        return self.rows().long().mul_(columns).add_(self.col)


class Pattern(Memo):
    """Distinct positions within `shape`, in row-major order.

    It is given as keys, which are row-major offsets, or as compressed rows. The other form is made when first needed.
    """

    def __init__(self, shape: Shape, positions: Tensor | Compressed) -> None:
        super().__init__()
        self.shape = shape
        self.given = positions
        self._per_entry = positions.col if isinstance(positions, Compressed) else positions

    def __len__(self) -> int:
        return self._per_entry.shape[0]

    @property
    def keys(self) -> Tensor:
        given = self.given
        return self.derive("keys", lambda: given.keys(self.shape[-1])) if isinstance(given, Compressed) else given

    @property
    def compressed(self) -> Compressed:
        """Unlike the keys, this form takes memory for every row, even an empty one."""
        if isinstance(self.given, Compressed):
            return self.given
        shape = (prod(self.shape[:-1]), self.shape[-1])
        return self.derive("compressed", lambda: Compressed.of_sorted(*divide(self.keys, shape[1]), shape))

    def mapped(self, function: Callable[[Tensor], Tensor]) -> "Pattern":
        """With the function applied to each array of the given form, and with no derived form."""
        given = self.given
        return Pattern(self.shape, function(given) if isinstance(given, Tensor) else Compressed(*map(function, given)))

    def reshaped(self, shape: Shape) -> "Pattern":
        return self if shape == self.shape else Pattern(shape, self.keys)

    def coordinate(self, dim: int) -> Tensor:
        if isinstance(self.given, Compressed) and len(self.shape) == 2:
            return (self.given.col if dim else self.given.rows()).long()
        stride = prod(self.shape[dim + 1 :])
        coordinate = backend.active().quotient(self.keys, stride) if stride > 1 else self.keys
        return divide(coordinate, self.shape[dim])[1] if dim else coordinate

    def keys_over(self, dims: Sequence[int]) -> Tensor:
        """Each entry's row-major offset within the given dims alone."""
        if list(dims) == list(range(len(self.shape))):
            return self.keys
        if len(dims) == 1:
            return self.coordinate(dims[0])
        return ravel([self.coordinate(d) for d in dims], [self.shape[d] for d in dims], like=self._per_entry)

    def permuted(self, dims: tuple[int, ...]) -> tuple["Pattern", Tensor]:
        """The pattern with its dims in this order, and where each of its entries comes from."""

        def compute() -> tuple[Pattern, Tensor]:
            shape = tuple(self.shape[d] for d in dims)
            keys, order = backend.active().sort_keys(self.keys_over(dims), prod(shape))
            return Pattern(shape, keys), order

        return self.derive(dims, compute)


def divide(keys: Tensor, divisor: int) -> tuple[Tensor, Tensor]:
    """Quotient and remainder of keys that are not negative."""
    divisor = max(divisor, 1)
    quotient = backend.active().quotient(keys, divisor)
    return quotient, keys.sub(quotient, alpha=divisor)


def ravel(coordinates: Sequence[Tensor], shape: Sequence[int], like: Tensor) -> Tensor:
    """Row-major offsets, in new memory. `like` gives their number and device."""
    if not coordinates:
        return torch.zeros(like.shape[-1], dtype=torch.int64, device=like.device)
    keys = coordinates[0].to(torch.int64, copy=True)
    for coordinate, length in zip(coordinates[1:], shape[1:], strict=True):
        torch.add(coordinate, keys, alpha=length, out=keys)
    return keys


def arange(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, device=like.device)


def sorted_out(keys: Tensor, shape: Shape) -> tuple[Pattern, Tensor]:
    """The pattern of keys that may repeat and come in any order, and the entry that each key falls on."""
    ordered, order = backend.active().sort_keys(keys, prod(shape))
    unique, runs = torch.unique_consecutive(ordered, return_inverse=True)
    # The ordered keys are no longer needed, so the slots are written over them.
    return Pattern(shape, unique), ordered.scatter_(0, order, runs)


def grouped(keys: Tensor, shape: Shape) -> tuple[Pattern, Tensor]:
    """As `sorted_out`, for keys that are often in order already."""
    if bool((keys[1:] < keys[:-1]).any()):
        return sorted_out(keys, shape)
    unique, runs = torch.unique_consecutive(keys, return_inverse=True)
    return Pattern(shape, unique), runs


def same(first: Pattern, second: Pattern) -> bool:
    return first is second or torch.equal(first.keys, second.keys)


def union(first: Pattern, second: Pattern) -> tuple[Pattern, Tensor, Tensor]:
    """The union, and where the entries of each pattern fall in it."""
    keys, of_first, of_second = backend.active().union(first.keys, second.keys)
    return Pattern(first.shape, keys), of_first, of_second


def intersection(first: Pattern, second: Pattern) -> tuple[Pattern, Tensor, Tensor]:
    """The intersection, and which entries of each pattern make it up."""
    keys, in_first, in_second = backend.active().intersection(first.keys, second.keys)
    return Pattern(first.shape, keys), in_first, in_second
