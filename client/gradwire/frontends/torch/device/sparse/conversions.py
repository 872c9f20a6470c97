"""Copies of sparse tensors, in other layouts, types and places."""

from typing import Any

import torch
from torch import Tensor

from gradwire.frontends.torch.device import transfer
from gradwire.frontends.torch.device.differentiable import call
from gradwire.frontends.torch.device.dispatch import refuse
from gradwire.frontends.torch.device.lowerings.table import lowers
from gradwire.frontends.torch.device.recording import run
from gradwire.frontends.torch.device.sparse.construction import coo
from gradwire.frontends.torch.device.sparse.table import PLAIN, handles
from gradwire.frontends.torch.device.tensor import SparseTensor
from gradwire.frontends.torch.torch_dense import dtype_of


def cast(x: Tensor, dtype: torch.dtype | None) -> Tensor:
    return x if dtype in (None, x.dtype) else call("to", x, dtype=dtype_of(dtype))


@handles("to_dense", "_to_dense")
def to_dense(x: Tensor, dtype: Any = None, masked_grad: bool | None = None) -> Tensor:
    if masked_grad is False and x.requires_grad:
        refuse("to_dense(masked_grad=False), whose gradient is dense,")
    return cast(call("to_dense", x), dtype)


def to_layout(x: Tensor, layout: torch.layout, sparse_dim: int | None = None) -> Tensor:
    if layout is torch.sparse_coo:
        return call("to_sparse", x, sparse_dim=sparse_dim)
    return call("to_sparse_csr", x) if layout is torch.sparse_csr else refuse(f"the layout {layout}")


@lowers("_to_sparse", "_to_sparse.sparse_dim")
@handles("to_sparse", "_to_sparse", "to_sparse_coo")
def to_sparse(
    x: Tensor, sparse_dim: int | None = None, *, layout: Any = None, blocksize: Any = None, dense_dim: int | None = None
) -> Tensor:
    if blocksize is not None or (dense_dim and layout is torch.sparse_csr):
        refuse("CSR with blocks or dense dims")
    return to_layout(x, layout or torch.sparse_coo, sparse_dim if dense_dim is None else x.ndim - dense_dim)


@lowers("_to_sparse_csr")
@handles("to_sparse_csr", "_to_sparse_csr")
def to_sparse_csr(x: Tensor, dense_dim: int | None = None) -> Tensor:
    return to_sparse(x, layout=torch.sparse_csr, dense_dim=dense_dim)


@handles("_to_copy", table=PLAIN)
def to_copy(x: Tensor, *, dtype: Any = None, layout: Any = None, device: Any = None, **hints: Any) -> Tensor:
    """The hints are about pinning, waiting and strides, none of which a sparse tensor on a server has."""
    if layout not in (None, x.layout):
        refuse(f"to(layout={layout})")
    if device is not None and device != x.device:
        return transfer.move(x, device).to(dtype or x.dtype)
    return run("to", x, dtype=dtype_of(dtype or x.dtype))


@handles("zeros_like", "zero", table=PLAIN)
def zeros_like(x: SparseTensor, *, dtype: Any = None, layout: Any = None, device: Any = None, **hints: Any) -> Tensor:
    if layout is torch.strided:
        return torch.zeros(x.shape, dtype=dtype or x.dtype, device=device or x.device)
    spec = x._spec
    indices = torch.zeros((spec.sparse_dim, 0), dtype=torch.int64, device=x.device)
    empty = coo(indices, indices.new_zeros((0, *spec.dense_shape), dtype=dtype or x.dtype), spec.shape, True)
    return to_layout(empty, layout or x.layout).to(device or x.device)


@handles("copy", table=PLAIN)
def copy(x: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    return source.to(x.device, x.dtype, copy=True)
