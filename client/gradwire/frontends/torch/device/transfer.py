"""Moves tensors and modules to the device and back."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from gradwire.frontends.torch.device import private
from gradwire.frontends.torch.device.names import device_of, journal_of
from gradwire.frontends.torch.device.tensor import (
    SPARSE,
    DeviceTensor,
    alike,
    laid_out,
    strides_like,
    wrap,
    wrap_sparse,
)
from gradwire.graph import transfers
from gradwire.graph.journal import Journal
from gradwire.graph.symbolic import Symbolic
from gradwire.local import readers


def upload(x: Tensor, device: torch.device) -> Tensor:
    journal, operand = journal_of(device), readers.to_operand(x.detach())
    ref = journal.put(operand)
    if not operand.spec.is_sparse:
        return wrap(ref)
    return wrap_sparse(journal.wrap(ref, SPARSE._replace(wide_index=operand.kind.wide_index), Symbolic))


def download(x: Tensor) -> Tensor:
    assert isinstance(x, DeviceTensor)
    local: Tensor = transfers.get(x._held)
    return local


def move(x: Tensor, device: torch.device) -> Tensor:
    """Between this machine and a server, or between two servers. A dense tensor keeps its order in memory."""
    strides = strides_like(x) if x.layout is torch.strided else None
    local = download(x) if isinstance(x, DeviceTensor) else x
    if device.type == private.DEVICE_TYPE:
        moved = upload(local, device)
        return laid_out(moved, strides) if strides else moved
    return local.new_empty_strided(x.shape, strides, device=device).copy_(local) if strides else local.to(device)


def beside(x: Tensor, other: Tensor) -> Tensor:
    """For the operands that torch lets stay on the CPU, such as indices."""
    if not isinstance(other, DeviceTensor):
        raise RuntimeError(f"a tensor on {other.device} cannot be indexed by one on the server; use .cpu()")
    return x if isinstance(x, DeviceTensor) else upload(x, other.device)


def _snapshot(x: Tensor, device: torch.device, moved: dict[int, Any]) -> Tensor:
    """`moved` has what the same call has put already, so that a tensor that occurs twice stays one tensor."""
    if id(x) not in moved:
        data = x.detach()
        # The original is held too, so that nothing else can get its id.
        moved[id(x)] = x, alike(data.clone() if x.device == device else move(data, device), x)
    snapshot: Tensor = moved[id(x)][1]
    return snapshot


def _tensors_of(module: Module) -> Iterator[tuple[Module, str, Tensor]]:
    """Parameters, buffers, and tensors that are plain attributes, each with its owner and name."""
    for owner in module.modules():
        options = {"recurse": False, "remove_duplicate": False}
        named = [*owner.named_parameters("", **options), *owner.named_buffers("", **options), *vars(owner).items()]
        yield from ((owner, name, value) for name, value in named if isinstance(value, Tensor))


def put(journal: Journal, x: Tensor | Module, moved: dict[int, Any]) -> Tensor | Module:
    device = device_of(journal)
    if isinstance(x, Tensor):
        return _snapshot(x, device, moved)
    for owner, name, tensor in _tensors_of(x):
        if tensor.device == device:
            continue
        snapshot = _snapshot(tensor, device, moved)
        if isinstance(tensor, torch.nn.Parameter):
            # The object stays the same, so ties, hooks and an optimizer made earlier go on pointing at it.
            snapshot.grad = None if tensor.grad is None else _snapshot(tensor.grad, device, moved)
            private.swap(tensor, snapshot)
            moved[id(tensor)] = tensor, tensor
        else:
            setattr(owner, name, snapshot)
    return x


def _device_tensors(x: Tensor | Module) -> list[DeviceTensor]:
    tensors = [x] if isinstance(x, Tensor) else [tensor for _, _, tensor in _tensors_of(x)]
    return [tensor for tensor in tensors if isinstance(tensor, DeviceTensor)]


def held_by(x: Tensor | Module) -> list[Symbolic]:
    return [tensor._held for tensor in _device_tensors(x)]


def local_form(x: Tensor | Module, found: Mapping[int, Tensor]) -> Tensor | Module:
    """`found` has the data of what `held_by` gave, by id. A module is copied, so it also stays on the server."""
    if isinstance(x, Tensor):
        return found[id(x._held)] if isinstance(x, DeviceTensor) else x
    local = {id(tensor): alike(found[id(tensor._held)], tensor) for tensor in _device_tensors(x)}
    return copy.deepcopy(x, local) if local else x
