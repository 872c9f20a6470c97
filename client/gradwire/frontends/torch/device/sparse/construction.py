"""The constructors of sparse tensors."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gradwire.frontends.torch.device.differentiable import call
from gradwire.frontends.torch.device.dispatch import refuse
from gradwire.frontends.torch.device.entries import Part
from gradwire.frontends.torch.device.lowerings.table import Ints, lowers
from gradwire.frontends.torch.device.sparse.handlers import handles
from gradwire.frontends.torch.device.tensor import SparseTensor
from gradwire.graph.values import Count


def _made_of(made: Tensor, parts: Sequence[Tensor], count: int | None) -> SparseTensor:
    """As in torch, the tensor shares the memory of its parts. `count` is that of the distinct positions."""
    assert isinstance(made, SparseTensor)
    made._held.list_in([Part.of(x) for x in parts], is_sorted=False)
    if count is not None:
        made._held._ref().value.counted = Count(count)
    return made


def coo(indices: Tensor, values: Tensor, shape: Ints, is_coalesced: bool | None, *, count: int | None = None) -> Tensor:
    """`count` is that of the distinct positions, if the caller knows it."""
    made = call("coo", indices, values, shape=tuple(shape))
    assert isinstance(made, SparseTensor)
    count = len(values) if is_coalesced or len(values) < 2 else count
    made._held.is_coalesced = len(values) < 2 if is_coalesced is None else is_coalesced
    if count is None and made.requires_grad:
        # Backward will need the number of distinct positions. For constant indices, only the first step has to ask.
        marks = indices.new_ones(len(values), dtype=torch.float32)
        count = call("coo", indices, marks, shape=tuple(shape[: len(indices)])).count_distinct()  # type: ignore[attr-defined]
    return _made_of(made, (indices, values), count)


@lowers("_sparse_coo_tensor_with_dims_and_tensors", above_autograd=True)
def _construct_coo(
    sparse_dim: int,
    dense_dim: int,
    shape: Ints,
    indices: Tensor,
    values: Tensor,
    *,
    is_coalesced: Any = None,
    **options: Any,
) -> Tensor:
    """torch has given the parts the type and the device that the options name."""
    return coo(indices, values, shape, is_coalesced)


@lowers("sparse_compressed_tensor.comp_plain_value_size", "_sparse_compressed_tensor_unsafe", above_autograd=True)
def _construct_compressed(
    compressed: Tensor, plain: Tensor, values: Tensor, shape: Ints, *, layout: Any, **options: Any
) -> Tensor:
    if layout not in (torch.sparse_csr, torch.sparse_csc) or len(shape) > 3 or values.ndim != plain.ndim:
        refuse(f"the layout {layout} with values of shape {tuple(values.shape)}")
    # An empty list arrives as floats.
    plain = plain if plain.numel() else plain.to(compressed.dtype)
    parts, is_csc = (compressed, plain, values), layout is torch.sparse_csc
    by_lines = (*shape[:-2], shape[-1], shape[-2]) if is_csc else tuple(shape)
    made = _made_of(call("csr", *[x.flatten() for x in parts], shape=by_lines), parts, values.numel())
    if is_csc:
        made = _made_of(call("transpose", made, dim0=-2, dim1=-1, as_csc=True), parts, values.numel())
    made._held._kind = made._held._kind._replace(wide_index=plain.dtype is torch.int64)
    return made


@handles("new")
def new(x: Tensor, indices: Tensor, values: Tensor, shape: Ints) -> Tensor:
    """The old way to construct COO, which SparseAdam uses."""
    return coo(indices, values, shape, None)
