"""The values, indices and properties of sparse tensors. torch's own autograd makes views of the parts."""

from functools import partial

import torch
from torch import Tensor

from gradwire.frontends.torch.device.dispatch import refuse
from gradwire.frontends.torch.device.names import device_of
from gradwire.frontends.torch.device.parts import has_own_order, listed_like, parts_of
from gradwire.frontends.torch.device.recording import run
from gradwire.frontends.torch.device.sparse.handlers import BELOW_AUTOGRAD, handles
from gradwire.frontends.torch.device.tensor import SparseTensor, wrap_sparse
from gradwire.graph.refs import Cell

_COO, _CSR, _CSC = torch.sparse_coo, torch.sparse_csr, torch.sparse_csc
# For each accessor, the position of its part and the layouts that have it.
_ACCESSORS = {
    "_indices": (0, [_COO]),
    "indices": (0, [_COO]),
    "_values": (-1, [_COO]),
    "values": (-1, [_COO, _CSR, _CSC]),
    "crow_indices": (0, [_CSR]),
    "col_indices": (1, [_CSR]),
    "ccol_indices": (0, [_CSC]),
    "row_indices": (1, [_CSC]),
}


def _part(name: str, x: SparseTensor) -> Tensor:
    position, layouts = _ACCESSORS[name]
    if x.layout not in layouts:
        raise RuntimeError(f"{name}() is for a tensor of {layouts[0]}, but this is {x.layout}")
    if name in ("indices", "values") and x.layout is _COO and not is_coalesced(x):
        raise RuntimeError(f"Cannot get {name} on an uncoalesced tensor, please call .coalesce() first")
    # A view shares its base's version counter, which a tensor made in inference mode cannot do.
    with torch.inference_mode(x.is_inference()), x._runtime.lock:
        alias: Tensor = parts_of(x)[position].tensor()._alias()
    return alias


for _name in _ACCESSORS:
    handles(_name, table=BELOW_AUTOGRAD)(partial(_part, _name))


@handles("_nnz", table=BELOW_AUTOGRAD)
def count_entries(x: SparseTensor) -> int:
    if has_own_order(x._held):
        return int(parts_of(x)[-1].tensor().shape[0 if x.layout is _COO else -1])
    return x.count_distinct() // (max(len(x), 1) if x.layout is not _COO and x.ndim == 3 else 1)


@handles("is_coalesced", table=BELOW_AUTOGRAD)
def is_coalesced(x: SparseTensor) -> bool:
    if x.layout is not _COO:
        raise RuntimeError(f"is_coalesced() is for a tensor of {_COO}, but this is {x.layout}")
    return x._held.is_coalesced or count_entries(x) < 2


@handles("detach", "alias", table=BELOW_AUTOGRAD)
def detach(x: SparseTensor) -> Tensor:
    return wrap_sparse(x._held)


@handles("_coalesced_", table=BELOW_AUTOGRAD)
def set_coalesced(x: SparseTensor, is_coalesced: bool) -> Tensor:
    """The flag is this tensor's own, though others share its parts."""
    parts_of(x)
    x._held = x._held.in_cell(Cell(x._held._ref()))
    x._held.is_coalesced = is_coalesced
    return x


@handles("clone", table=BELOW_AUTOGRAD)
def clone(x: SparseTensor, memory_format: None = None) -> Tensor:
    entries = x._held._copy()
    entries.is_csc = x._held.is_csc
    return listed_like(x, wrap_sparse(entries), Tensor.clone)


handles("sparse_dim", "_dimI", table=BELOW_AUTOGRAD)(lambda x: x._spec.sparse_dim if x.is_sparse else 2)
handles("dense_dim", "_dimV", table=BELOW_AUTOGRAD)(lambda x: x.ndim - x._spec.sparse_dim)
handles("device", table=BELOW_AUTOGRAD)(lambda x: device_of(x._runtime))
handles("is_nonzero", table=BELOW_AUTOGRAD)(lambda x: bool(run("is_nonzero", x)))
handles("any", table=BELOW_AUTOGRAD)(
    lambda x, *dims: refuse("a sparse any along dims") if dims else parts_of(x)[-1].tensor().any()
)
handles("is_same_size", table=BELOW_AUTOGRAD)(lambda x, other: x.shape == other.shape)
