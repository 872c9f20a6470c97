"""The constructors of sparse tensors."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradwire.frontends.torch.device.differentiable import call
from gradwire.frontends.torch.device.dispatch import refuse
from gradwire.frontends.torch.device.lowerings.table import Ints, lowers
from gradwire.frontends.torch.device.recording import remembered
from gradwire.frontends.torch.device.sparse.table import handles
from gradwire.frontends.torch.device.tensor import SparseTensor


class _Entries(NamedTuple):
    """Stands for a pattern of which the client knows only the size."""

    entries: int

    def count_distinct(self) -> int:
        return self.entries


def _counted(x: Tensor, count: int) -> Tensor:
    assert isinstance(x, SparseTensor)
    x._held._ref().value.counted = _Entries(count)
    return x


def coo(indices: Tensor, values: Tensor, shape: Ints, is_coalesced: bool | None) -> Tensor:
    made = call("coo", indices, values, shape=tuple(shape))
    if is_coalesced:
        return _counted(made, len(values))
    if not made.requires_grad:
        return made
    # Backward will need the number of distinct positions. For constant indices, only the first step has to ask.
    assert isinstance(made, SparseTensor)
    return _counted(made, remembered(indices, "distinct", made.count_distinct))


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
def _construct_csr(crow: Tensor, col: Tensor, values: Tensor, shape: Ints, *, layout: Any, **options: Any) -> Tensor:
    if layout is not torch.sparse_csr or len(shape) > 3 or values.ndim != col.ndim:
        refuse(f"the layout {layout} with values of shape {tuple(values.shape)}")
    made = call("csr", crow.flatten(), col.flatten(), values.flatten(), shape=tuple(shape))
    assert isinstance(made, SparseTensor)
    made._held._kind = made._held._kind._replace(wide_index=col.dtype is torch.int64)
    return _counted(made, values.numel())


@handles("new")
def new(x: Tensor, indices: Tensor, values: Tensor, shape: Ints) -> Tensor:
    """The old way to construct COO, which SparseAdam uses."""
    return coo(indices, values, shape, None)
