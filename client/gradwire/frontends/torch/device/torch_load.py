"""`torch.load(map_location=device)`.

torch restores one storage at a time, and then makes each tensor as a view of one. The device has no real storages, so
each stays on the CPU with a note of its destination, and is uploaded when the first tensor is made of it.
"""

import threading
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, UntypedStorage

from gradwire.frontends.torch import DEVICE_TYPE
from gradwire.frontends.torch.device import optimizers, patches, transfer
from gradwire.frontends.torch.device.geometry import Geometry
from gradwire.frontends.torch.device.tensor import DeviceTensor, view_of

# torch tries deserializers from the lowest priority up, and its own start at 10.
_PRIORITY = 1
_destinations: WeakKeyDictionary[UntypedStorage, torch.device] = WeakKeyDictionary()
_memories: WeakKeyDictionary[UntypedStorage, Tensor] = WeakKeyDictionary()


class _Unread(threading.local):
    """The non-zip format has the data last. During such a load, these are the storages that are not yet filled."""

    storages: set[UntypedStorage] | None = None


_unread = _Unread()


def send_to(storage: UntypedStorage, device: torch.device) -> UntypedStorage:
    """Notes that tensors made of this CPU storage belong on `device`, and returns the storage."""
    _destinations[storage] = device
    if _unread.storages is not None:
        _unread.storages.add(storage)
    optimizers.note_move()
    return storage


def _deserialize(storage: Any, location: str) -> UntypedStorage | None:
    return send_to(storage, torch.device(location)) if location.partition(":")[0] == DEVICE_TYPE else None


def _whole(storage: UntypedStorage, dtype: torch.dtype) -> Tensor:
    return torch.empty(0, dtype=dtype, device="cpu").set_(storage)


def _memory_of(storage: UntypedStorage, dtype: torch.dtype) -> Tensor:
    if storage not in _memories:
        local, device = _whole(storage, dtype), _destinations[storage]
        is_unread = storage in (_unread.storages or ())
        _memories[storage] = torch.empty_like(local, device=device) if is_unread else transfer.upload(local, device)
    return _memories[storage]


def _placed(local: Tensor) -> Tensor:
    if not _destinations or (storage := local.untyped_storage()) not in _destinations:
        return local
    memory: Any = _memory_of(storage, local.dtype)
    return view_of(memory._held._cell, Geometry.of(local)).requires_grad_(local.requires_grad)


def _make_valid(layout: torch.layout, *parts: Any) -> None:
    """Until the data is read all indices are zero, which the server would refuse as the offsets of CSR or CSC."""
    if _unread.storages and layout is not torch.sparse_coo and isinstance(parts[0], DeviceTensor):
        compressed, plain = parts[:2]
        compressed[..., 1:] = plain.shape[-1]


def _load_legacy(load: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    outer, storages = _unread.storages, set[UntypedStorage]()
    _unread.storages = storages
    try:
        loaded = load(*args, **kwargs)
    finally:
        _unread.storages = outer
    for storage in storages & set(_memories):
        _memories[storage].copy_(_whole(storage, _memories[storage].dtype))
    return loaded


def install() -> None:
    torch.serialization.register_package(_PRIORITY, lambda storage: None, _deserialize)
    patches.around_loading(_placed, _make_valid, _load_legacy)
