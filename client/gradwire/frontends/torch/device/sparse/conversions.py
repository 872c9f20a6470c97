"""Copies of sparse tensors, in other layouts, types and places."""

from typing import Any

import torch
from torch import Tensor

from gradwire.frontends.torch.device import transfer
from gradwire.frontends.torch.device.differentiable import call
from gradwire.frontends.torch.device.dispatch import refuse
from gradwire.frontends.torch.device.entries import Part
from gradwire.frontends.torch.device.lowerings.table import Ints, lowers
from gradwire.frontends.torch.device.parts import coordinates, has_own_order, listed_like, parts_of
from gradwire.frontends.torch.device.sparse.construction import coo
from gradwire.frontends.torch.device.sparse.handlers import BELOW_AUTOGRAD, handles
from gradwire.frontends.torch.device.tensor import SparseTensor
from gradwire.frontends.torch.torch_dense import dtype_of


def cast(x: Tensor, dtype: torch.dtype | None) -> Tensor:
    if dtype is None or dtype is x.dtype:
        return x
    return call("to", x, dtype=dtype_of(dtype), as_csc=x.layout is torch.sparse_csc)


@handles("to_dense", "_to_dense")
def to_dense(x: Tensor, dtype: Any = None, masked_grad: bool | None = None) -> Tensor:
    if masked_grad is False and x.requires_grad:
        refuse("to_dense(masked_grad=False), whose gradient is dense,")
    return cast(call("to_dense", x), dtype)


def to_layout(x: Tensor, layout: torch.layout, sparse_dim: int | None = None) -> Tensor:
    if layout not in (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc):
        refuse(f"the layout {layout}")
    if layout is x.layout and sparse_dim in (None, x.sparse_dim()):
        return x
    if layout is not torch.sparse_coo:
        made = call("to_sparse_csr", x, as_csc=layout is torch.sparse_csc)
    else:
        made = call("to_sparse", x, sparse_dim=sparse_dim)
    if (
        isinstance(x, SparseTensor)
        and isinstance(made, SparseTensor)
        and x._spec.sparse_dim == made._spec.sparse_dim == x.ndim
    ):
        _share_values(x, made)
    return made


def in_layout_of(x: SparseTensor, made: Tensor) -> Tensor:
    """New COO in the layout of `x`, and with its type of index."""
    converted = to_layout(made, x.layout)
    assert isinstance(converted, SparseTensor)
    if not x.is_sparse:
        converted._held._kind = x._held._kind
        converted._held.list_in(None, is_sorted=True)
    return converted


def _share_values(x: SparseTensor, made: SparseTensor) -> None:
    """Where a conversion need not reorder the values, torch does not copy them."""
    # Batches of unequal length cannot be listed as torch's are.
    is_batch = x.ndim == 3 and not x.is_sparse and not x.count_distinct() % max(len(x), 1)
    is_listed = has_own_order(x._held) or (is_batch and x._held.parts is not None)
    if made.layout is torch.sparse_coo and (x.layout is torch.sparse_csc or is_listed):
        values = parts_of(x)[-1]
        made._held.is_coalesced = x.layout is torch.sparse_csr
        made._held.list_in(
            [Part.of(coordinates(x)), values if x.ndim == 2 else Part.of(values.tensor().flatten())], is_sorted=False
        )
    elif made.layout is torch.sparse_coo and is_batch:
        values = parts_of(made)[-1].tensor()
        x._held.list_in(
            [*parts_of(x)[:-1], Part.of(values.view(len(x), len(values) // max(len(x), 1)))], is_sorted=True
        )
    elif torch.sparse_csc not in (x.layout, made.layout) and x._held.is_coalesced and x.ndim == 2:
        made._held.list_in([*parts_of(made)[:-1], parts_of(x)[-1]], is_sorted=True)


@lowers("_to_sparse", "_to_sparse.sparse_dim")
@handles("to_sparse", "_to_sparse", "to_sparse_coo")
def to_sparse(
    x: Tensor, sparse_dim: int | None = None, *, layout: Any = None, blocksize: Any = None, dense_dim: int | None = None
) -> Tensor:
    if blocksize is not None or (dense_dim and layout not in (None, torch.sparse_coo)):
        refuse("CSR with blocks or dense dims")
    return to_layout(x, layout or torch.sparse_coo, sparse_dim if dense_dim is None else x.ndim - dense_dim)


@lowers("_to_sparse_csr")
@handles("to_sparse_csr", "_to_sparse_csr")
def to_sparse_csr(x: Tensor, dense_dim: int | None = None) -> Tensor:
    return to_sparse(x, layout=torch.sparse_csr, dense_dim=dense_dim)


@lowers("_to_sparse_csc")
@handles("to_sparse_csc", "_to_sparse_csc")
def to_sparse_csc(x: Tensor, dense_dim: int | None = None) -> Tensor:
    return to_sparse(x, layout=torch.sparse_csc, dense_dim=dense_dim)


@handles("_to_copy", table=BELOW_AUTOGRAD)
def to_copy(x: Tensor, *, dtype: Any = None, layout: Any = None, device: Any = None, **hints: Any) -> Tensor:
    """The hints are about pinning, waiting and strides, none of which a sparse tensor on a server has."""
    if layout not in (None, x.layout):
        refuse(f"to(layout={layout})")
    if device is not None and device != x.device:
        return transfer.move(x, device).to(dtype or x.dtype)
    converted = call("to", x.detach(), dtype=dtype_of(dtype or x.dtype), as_csc=x.layout is torch.sparse_csc)
    made = listed_like(x, converted, lambda values: values.to(dtype or x.dtype, copy=True))
    assert isinstance(made, SparseTensor)
    if not made._held.is_sorted and made.dtype is not x.dtype:
        # Repeated entries are converted one by one, and only then added up.
        made._held.assemble(has_same_index=True)
    return made


def without_entries(
    sparse_dim: int, dense_dim: int, shape: Ints, *, dtype: Any = None, layout: Any, device: Any, **hints: Any
) -> Tensor:
    indices = torch.zeros((sparse_dim, 0), dtype=torch.int64, device=device)
    return to_layout(
        coo(indices, torch.zeros((0, *shape[sparse_dim:]), dtype=dtype, device=device), shape, True), layout
    )


def empty(shape: Ints, **options: Any) -> Tensor:
    return without_entries(len(shape), 0, shape, **options)


@handles("new_zeros", "new_empty", table=BELOW_AUTOGRAD)
def new_zeros(
    x: Tensor, shape: Ints, *, dtype: Any = None, layout: Any = None, device: Any = None, **hints: Any
) -> Tensor:
    return torch.zeros(shape, dtype=dtype or x.dtype, layout=layout or x.layout, device=device or x.device)


@handles("zeros_like", "zero", table=BELOW_AUTOGRAD)
def zeros_like(x: SparseTensor, *, dtype: Any = None, layout: Any = None, device: Any = None, **hints: Any) -> Tensor:
    if layout is torch.strided:
        return torch.zeros(x.shape, dtype=dtype or x.dtype, device=device or x.device)
    dims = x._spec.sparse_dim, len(x._spec.dense_shape)
    made = without_entries(*dims, x.shape, dtype=dtype or x.dtype, layout=layout or x.layout, device=x.device)
    return made.to(device or x.device)


@handles("empty_like", table=BELOW_AUTOGRAD)
def empty_like(x: SparseTensor, *, layout: Any = None, **options: Any) -> Tensor:
    """As in torch, CSR and CSC keep their pattern."""
    keeps_pattern = not x.is_sparse and layout in (None, x.layout)
    return (to_copy if keeps_pattern else zeros_like)(x, layout=layout, **options)


@handles("copy", table=BELOW_AUTOGRAD)
def copy(x: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    if source.layout is not x.layout:
        raise RuntimeError(f"copy_ cannot write a tensor of {source.layout} to one of {x.layout}")
    return source.to(x.device, x.dtype, copy=True)
