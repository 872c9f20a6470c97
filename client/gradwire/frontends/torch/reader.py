"""Registers torch as an array library."""

from collections.abc import Hashable

import torch
from torch import Tensor

from gradwire.local import torch_version

torch_version.require(torch_version.FOR_DIRECT_CALLS, "its tensors as operands")

from gradwire.frontends.torch import autograd, torch_dense, torch_sparse
from gradwire.local.operand import Operand
from gradwire.local.readers import Reader


def _to_operand(x: Tensor) -> Operand:
    return torch_dense.to_operand(x) if x.layout is torch.strided else torch_sparse.to_operand(x)


def _stamp(x: Tensor) -> Hashable | None:
    if x.is_inference():
        return None
    plain = x.detach()
    values = plain if x.layout is torch.strided else plain._values() if x.is_sparse else plain.values()
    return x._version, values._version, values.data_ptr(), values.shape, values.stride(), x.requires_grad


torch_dense.LIBRARY.run_recorded = autograd.run
torch_dense.LIBRARY.own_sparse_form = torch_sparse.FORM
READER = Reader(_to_operand, _stamp, torch_dense.LIBRARY)
