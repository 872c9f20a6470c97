"""A sparse tensor on the server: a pattern, and an ordinary dense tensor of values."""

from collections.abc import Callable
from math import prod

import torch
from torch import Tensor

from gradwire_protos.ir.spec import Shape
from gradwire_server import backend, derived
from gradwire_server.derived import Memo
from gradwire_server.sparse import pattern as patterns
from gradwire_server.sparse.pattern import Pattern
from gradwire_server.sparse.sums import add_up, take


class Sparse(Memo):
    """If a client listed its entries out of order or with duplicates, `values` stays as listed, and `slots` gives the
    entry of the pattern that each value adds to. Kernels never see that form: the executor hands them `coalesced()`.
    """

    def __init__(self, pattern: Pattern, values: Tensor, slots: Tensor | None = None) -> None:
        super().__init__()
        self.pattern = pattern
        self.values = values
        self.slots = slots

    @property
    def sparse_dim(self) -> int:
        return len(self.pattern.shape)

    @property
    def dense_shape(self) -> Shape:
        return tuple(self.values.shape[1:])

    @property
    def shape(self) -> Shape:
        return self.pattern.shape + self.dense_shape

    def with_values(self, values: Tensor) -> "Sparse":
        return Sparse(self.pattern, values, self.slots)

    def coalesced(self) -> "Sparse":
        slots = self.slots
        if slots is None:
            return self
        summed = self.derive("coalesced", lambda: Sparse(self.pattern, add_up(self.values, slots, len(self.pattern))))
        if derived.memo_of(self.values):
            derived.keep(summed)
        return summed

    def to_dense(self) -> Tensor:
        return spread(self.values, self.pattern.keys, prod(self.pattern.shape)).reshape(self.shape)

    def with_sparse_dim(self, sparse_dim: int) -> "Sparse":
        """More sparse dims store every element of each block. Fewer fill each block out with zeros."""
        if sparse_dim == self.sparse_dim:
            return self
        keys, shape, dense_shape = self.pattern.keys, self.shape[:sparse_dim], self.shape[sparse_dim:]
        if sparse_dim > self.sparse_dim:
            block = prod(self.shape[self.sparse_dim : sparse_dim])
            if len(keys):
                keys = (keys[:, None] * block + patterns.arange(block, keys)).reshape(-1)
            return Sparse(Pattern(shape, keys), self.values.reshape(len(keys), *dense_shape))
        block = prod(self.shape[sparse_dim : self.sparse_dim])
        outer, inner = patterns.divide(keys, block)
        pattern, slots = patterns.grouped(outer, shape)
        values = spread(self.values, slots * block + inner, len(pattern) * block)
        return Sparse(pattern, values.reshape(len(pattern), *dense_shape))

    def fully_sparse(self) -> "Sparse":
        return self.with_sparse_dim(len(self.shape))

    def values_on(self, pattern: Pattern) -> Tensor:
        """The values at another pattern's positions, zero where this tensor stores none."""
        own = self.with_sparse_dim(len(pattern.shape))
        _, source, target = patterns.intersection(own.pattern, pattern)
        return spread(own.values.index_select(0, source), target, len(pattern))


Value = Tensor | Sparse


def values_of(value: Value) -> Tensor:
    return value.values if isinstance(value, Sparse) else value


def map_values(value: Value, function: Callable[[Tensor], Tensor]) -> Value:
    values = values_of(value)
    mapped = function(values)
    if mapped is values:
        return value
    return value.with_values(mapped) if isinstance(value, Sparse) else mapped


def coalesced(value: Value) -> Value:
    return value.coalesced() if isinstance(value, Sparse) else value


def has_coalesced_form(value: Value) -> bool:
    """Whether `coalesced` has nothing left to compute."""
    return not isinstance(value, Sparse) or value.slots is None or value.peek("coalesced") is not None


def _rebuilt(value: Value, function: Callable[[Tensor], Tensor]) -> Value:
    if isinstance(value, Tensor):
        return function(value)
    slots = None if value.slots is None else function(value.slots)
    return Sparse(value.pattern.mapped(function), function(value.values), slots)


def detached(value: Value) -> Value:
    """The same memory, with none of the forms that were derived from it."""
    return _rebuilt(value, Tensor.detach)


def moved_to(value: Value, device: torch.device) -> Value:
    """A copy, with none of the forms that were derived from it."""
    return _rebuilt(value, lambda tensor: tensor.to(device, copy=True))


def dense_form(value: Value) -> Tensor:
    return value.to_dense() if isinstance(value, Sparse) else value


def spread(values: Tensor, slots: Tensor, count: int) -> Tensor:
    """`count` rows of zeros, with the values at their distinct slots."""
    zeros = values.new_zeros(count, *values.shape[1:])
    # `scatter_` is twice as fast where it applies.
    return zeros.scatter_(0, slots, values) if values.ndim == 1 else zeros.index_copy_(0, slots, values)


def sample(dense: Tensor, pattern: Pattern, ndim: int) -> Tensor:
    """A dense tensor at a pattern's positions, as if broadcast to a sparse tensor of `ndim` dims."""
    shape = (1,) * (ndim - dense.ndim) + tuple(dense.shape)
    sparse_dim = len(pattern.shape)
    varying = [d for d in range(sparse_dim) if shape[d] != 1]
    return take(dense.reshape(prod(shape[:sparse_dim]), *shape[sparse_dim:]), pattern.keys_over(varying))


def align(x: Sparse, y: Sparse, *, union: bool) -> tuple[Pattern, Tensor, Tensor]:
    """The union or intersection of two patterns, and both tensors' values on it."""
    sparse_dim = max(x.sparse_dim, y.sparse_dim)
    x, y = x.with_sparse_dim(sparse_dim), y.with_sparse_dim(sparse_dim)
    if patterns.same(x.pattern, y.pattern):
        return x.pattern, x.values, y.values
    if union:
        pattern, of_x, of_y = patterns.union(x.pattern, y.pattern)
        return pattern, spread(x.values, of_x, len(pattern)), spread(y.values, of_y, len(pattern))
    pattern, in_x, in_y = patterns.intersection(x.pattern, y.pattern)
    return pattern, x.values.index_select(0, in_x), y.values.index_select(0, in_y)


def merged_sum(x: Value, y: Value, *, subtracts: bool) -> Sparse | None:
    """The sum or difference in one pass, if the backend has that kernel and these operands suit it.

    It does not find where each operand's entries went, so autograd cannot follow it.
    """
    add = backend.active().add_sparse
    if not (add and isinstance(x, Sparse) and isinstance(y, Sparse)):
        return None
    if x.values.dtype != y.values.dtype or x.values.dtype not in (torch.float32, torch.float64):
        return None
    if any(each.dense_shape or each.values.requires_grad for each in (x, y)) or patterns.same(x.pattern, y.pattern):
        return None
    keys, values = add((x.pattern.keys, x.values), (y.pattern.keys, y.values), subtracts)
    return Sparse(Pattern(x.shape, keys), values)
