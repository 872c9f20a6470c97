"""Fake storages for device tensors. Libraries such as safetensors compare them to find tied weights."""

import threading
from typing import Any
from weakref import WeakKeyDictionary, ref

from torch import Tensor, UntypedStorage

from gradwire.frontends.torch.device import private
from gradwire.graph.refs import Cell

# No process has memory there, so that code which follows such an address cannot read or write anything.
_FIRST_ADDRESS = 1 << 62
_ALIGNMENT = 512

_lock = threading.Lock()
_next_address = _FIRST_ADDRESS
_storages: WeakKeyDictionary[Cell, UntypedStorage] = WeakKeyDictionary()
# The local copy of a cell's memory that a pickler is still holding, and the cell's version when it was made.
_downloads: WeakKeyDictionary[Cell, tuple[int, Any]] = WeakKeyDictionary()


def storage_of(cell: Cell, device: Any) -> UntypedStorage:
    """A storage with a unique address and the right size, but no data."""
    global _next_address
    with _lock:
        if cell not in _storages:
            nbytes = cell.ref.value.spec.values_bytes
            _storages[cell] = private.storage_at(_next_address if nbytes else 0, device, nbytes)
            _next_address += (nbytes // _ALIGNMENT + 1) * _ALIGNMENT
        return _storages[cell]


def downloaded(cell: Cell, memory: Tensor) -> UntypedStorage:
    """A local copy of all of a cell's `memory`. Tensors that are pickled together get one, and so stay tied."""
    version, known = _downloads.get(cell, (None, None))
    storage = known() if version == cell.version and known else None
    if storage is None or storage.is_shared():
        storage = memory.cpu().untyped_storage()
        _downloads[cell] = cell.version, ref(storage)
    return storage
