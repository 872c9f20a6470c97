"""Moves tensors to the device and back."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gradwire.frontends.torch import DEVICE_TYPE
from gradwire.frontends.torch.device import private
from gradwire.frontends.torch.device.entries import Entries, Part
from gradwire.frontends.torch.device.geometry import strides_like
from gradwire.frontends.torch.device.names import runtime_of
from gradwire.frontends.torch.device.parts import has_own_order, parts_of
from gradwire.frontends.torch.device.tensor import SPARSE, DeviceTensor, SparseTensor, with_strides, wrap, wrap_sparse
from gradwire.graph.refs import Cell
from gradwire.graph.symbolic import Symbolic
from gradwire.local import numpy_library, readers
from gradwire.runtime import transfers


def upload(x: Tensor, device: torch.device) -> Tensor:
    runtime, operand = runtime_of(device), readers.to_operand(x.detach())
    ref = runtime.put(operand)
    if operand.pattern is None:
        return wrap(ref)
    entries = Entries._of(Cell(ref), SPARSE._replace(wide_index=operand.kind.wide_index))
    entries.is_csc, entries.is_coalesced = x.layout is torch.sparse_csc, not x.is_sparse or x.is_coalesced()
    if entries.is_csc or operand.pattern.canonical().first is not None:
        # The server sorts the entries, so the parts are kept here in their order, and uploaded only if asked for.
        entries.list_in(
            [Part(partial(upload, part.clone(), device)) for part in private.dense_parts_of(x.detach())],
            is_sorted=False,
        )
    return wrap_sparse(entries)


def held_by(x: DeviceTensor) -> list[Symbolic]:
    """What has to be downloaded to make a local tensor."""
    if isinstance(x, SparseTensor) and (has_own_order(x._held) or (x.ndim > 2 and not x.is_sparse)):
        return [part.tensor()._held for part in parts_of(x)]
    return [x._held]


def local_form(x: DeviceTensor, found: Sequence[Tensor]) -> Tensor:
    """The CPU tensor for `x`, from the downloaded data of `held_by(x)`."""
    if not isinstance(x, SparseTensor):
        return found[0]
    if x.is_sparse:
        local = found[0] if len(found) == 1 else torch.sparse_coo_tensor(*found, x.shape, check_invariants=False)  # type: ignore[call-arg, arg-type]
        return local._coalesced_(x._held.is_coalesced)
    if len(found) == 1:
        return found[0].to_sparse(layout=x.layout)
    return torch.sparse_compressed_tensor(*found, x.shape, layout=x.layout, check_invariants=False)  # type: ignore[call-arg, arg-type]


def download(x: Tensor) -> Tensor:
    assert isinstance(x, DeviceTensor)
    return local_form(x, transfers.get(held_by(x)))


def item(x: Tensor) -> Any:
    """`x.item()`, without making a local tensor where that can be avoided."""
    assert isinstance(x, DeviceTensor)
    if isinstance(x, SparseTensor) or x.dtype is torch.bfloat16:
        return download(x).item()
    request = x._runtime.start_read([x._held._ref()], [numpy_library.HOME], waits=True)
    return request.data_of(request.values[0]).values.item()


def move(x: Tensor, device: torch.device) -> Tensor:
    """Between this machine and a server, or between two servers. A dense tensor keeps its order in memory."""
    strides = strides_like(x) if x.layout is torch.strided else None
    local = download(x) if isinstance(x, DeviceTensor) else x
    if device.type == DEVICE_TYPE:
        moved = upload(local, device)
        return with_strides(moved, strides) if strides else moved
    return local.new_empty_strided(x.shape, strides, device=device).copy_(local) if strides else local.to(device)


def to_device_of(x: Tensor, other: Tensor) -> Tensor:
    """Uploads an operand that torch lets stay on the CPU, such as an index, to the device of `other`."""
    if not isinstance(other, DeviceTensor):
        raise RuntimeError(f"a tensor on {other.device} cannot be indexed by one on the server; use .cpu()")
    return x if isinstance(x, DeviceTensor) else upload(x, other.device)
