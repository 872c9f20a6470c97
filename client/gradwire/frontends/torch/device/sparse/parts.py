"""The values, indices and properties of sparse tensors."""

import torch
from torch import Tensor

from gradwire.frontends.torch.device import private
from gradwire.frontends.torch.device.differentiable import call
from gradwire.frontends.torch.device.geometry import Geometry
from gradwire.frontends.torch.device.names import device_of
from gradwire.frontends.torch.device.recording import node_on, remembered, run
from gradwire.frontends.torch.device.sparse.table import PLAIN, handles
from gradwire.frontends.torch.device.tensor import SparseTensor, view_of, wrap_sparse
from gradwire.graph.views import View


@handles("values")
def values(x: SparseTensor) -> Tensor:
    is_recorded = x.requires_grad and torch.is_grad_enabled() and private.is_autograd_on()
    return _by_batch(x, call("sparse.values", x) if is_recorded else _values_view(x))


@handles("_values", table=PLAIN)
def _values_view(x: SparseTensor) -> Tensor:
    """Writing to it changes `x`."""
    ref = x._held._ref()
    node = node_on("sparse.values", [ref], {})
    (spec,) = node.op.infer([ref.value.spec], node.params, False)
    return view_of(x._held._cell, Geometry.whole(spec), (View(node, spec),))


def _by_batch(x: Tensor, listed: Tensor) -> Tensor:
    """torch gives the parts of batched CSR a row for each batch, so all batches must have as many entries."""
    if x.layout is torch.sparse_coo or x.ndim == 2:
        return listed
    each = len(listed) // max(len(x), 1)
    batches = torch.arange(len(listed), device=x.device) // max(each, 1)
    is_even = _indices(x)[0] == batches
    return call("checked", listed, is_even, rule="all batches of CSR have as many entries").reshape(len(x), each)


@handles("indices", "_indices", table=PLAIN)
def _indices(x: Tensor) -> Tensor:
    return remembered(x, "indices", lambda: run("sparse.indices", x)).clone()


def _as_index(x: SparseTensor, part: Tensor) -> Tensor:
    return part.to(torch.int64 if x._held._kind.wide_index else torch.int32, copy=True)


@handles("col_indices", table=PLAIN)
def col_indices(x: SparseTensor) -> Tensor:
    return remembered(x, "col", lambda: _as_index(x, _by_batch(x, _indices(x)[-1]))).clone()


@handles("crow_indices", table=PLAIN)
def crow_indices(x: SparseTensor) -> Tensor:
    def compute() -> Tensor:
        rows = torch.arange(x.shape[-2] + 1, device=x.device).expand(*x.shape[:-2], -1)
        return _as_index(x, torch.searchsorted(_by_batch(x, _indices(x)[-2]), rows))

    return remembered(x, "crow", compute).clone()


@handles("_nnz", table=PLAIN)
def count_entries(x: SparseTensor) -> int:
    batches = len(x) if x.layout is torch.sparse_csr and x.ndim == 3 else 1
    return x.count_distinct() // max(batches, 1)


handles("is_coalesced", table=PLAIN)(lambda x: True)
handles("_coalesced_", table=PLAIN)(lambda x, is_coalesced: x)
handles("sparse_dim", "_dimI", table=PLAIN)(lambda x: x._spec.sparse_dim if x.is_sparse else 2)
handles("dense_dim", "_dimV", table=PLAIN)(lambda x: x.ndim - x._spec.sparse_dim)
handles("detach", "alias", table=PLAIN)(lambda x: wrap_sparse(x._held))
handles("clone", table=PLAIN)(lambda x, memory_format=None: wrap_sparse(x._held._copy()))
handles("device", table=PLAIN)(lambda x: device_of(x._journal))
handles("is_nonzero", table=PLAIN)(lambda x: bool(run("is_nonzero", x)))
handles("is_same_size", table=PLAIN)(lambda x, other: x.shape == other.shape)
