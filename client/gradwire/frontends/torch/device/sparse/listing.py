"""Takes a sparse tensor apart into positions and values, and builds another of them. Autograd follows the values."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradwire.frontends.torch.device import private
from gradwire.frontends.torch.device.differentiable import call, sparse_gradient
from gradwire.frontends.torch.device.parts import coordinates, has_own_order, parts_of
from gradwire.frontends.torch.device.sparse.construction import coo
from gradwire.frontends.torch.device.sparse.handlers import is_tracked
from gradwire.frontends.torch.device.tensor import SparseTensor
from gradwire_protos.ir.spec import Shape


def is_row_major(x: SparseTensor) -> bool:
    """Whether its entries are sure to be listed in that order, each position once."""
    return x.layout is not torch.sparse_csc and not has_own_order(x._held)


def _listed_values(x: SparseTensor) -> Tensor:
    values: Tensor = parts_of(x)[-1].tensor()._alias()
    return values if x.is_sparse else values.flatten()


class _ListedValues(torch.autograd.Function):
    """The values in torch's order. Backward assumes that the entries at one position all get the same cotangent."""

    @staticmethod
    def forward(ctx: Any, x: SparseTensor) -> Tensor:
        ctx.save_for_backward(x)
        return _listed_values(x)

    @staticmethod
    @private.never_compiled
    def backward(ctx: Any, cotangent: Tensor) -> Tensor:
        (x,) = ctx.saved_tensors
        with private.without_torch_function():
            if is_row_major(x):
                return sparse_gradient(x, cotangent)
            indices, count = coordinates(x), x.count_distinct()

            def totals(terms: Tensor) -> Tensor:
                return call("sparse.values", coo(indices, terms, x.shape, False, count=count))

            found = totals(cotangent)
            return sparse_gradient(x, found if count == len(cotangent) else found / totals(torch.ones_like(cotangent)))


class Listing(NamedTuple):
    """The indices and values of a sparse tensor of any layout, as COO lists them."""

    indices: Tensor
    values: Tensor
    shape: Shape
    # Whether no position occurs twice. Knowing that spares a gradient the round trip that counts them.
    is_distinct: bool

    @classmethod
    def of(cls, x: SparseTensor) -> "Listing":
        """The values are an alias of those of `x`."""
        values = _ListedValues.apply(x) if is_tracked(x) else _listed_values(x)
        is_distinct = not has_own_order(x._held) or (values.requires_grad and x.count_distinct() == len(values))
        return cls(coordinates(x), values, tuple(x.shape), is_distinct)

    @property
    def sparse_dim(self) -> int:
        return len(self.indices)

    def picked(self, entries: Tensor) -> "Listing":
        return self._replace(indices=self.indices.index_select(1, entries), values=self.values.index_select(0, entries))

    def spliced(self, dim: int, dropped: int, positions: Tensor | None = None, length: int = 0) -> "Listing":
        """Drops `dropped` sparse dims at `dim`. With `positions`, a new dim of this `length` takes their place."""
        rows, lengths = ([], []) if positions is None else ([positions.unsqueeze(0)], [length])
        indices = torch.cat([self.indices[:dim], *rows, self.indices[dim + dropped :]])
        return self._replace(indices=indices, shape=(*self.shape[:dim], *lengths, *self.shape[dim + dropped :]))

    def with_blocks(self, values: Tensor) -> "Listing":
        """The same positions with new values, whose dense dims may differ."""
        return self._replace(values=values, shape=(*self.shape[: self.sparse_dim], *values.shape[1:]))

    def built(self, *, is_coalesced: bool = False) -> Tensor:
        count = len(self.values) if self.is_distinct else None
        return coo(self.indices, self.values, self.shape, is_coalesced or None, count=count)
