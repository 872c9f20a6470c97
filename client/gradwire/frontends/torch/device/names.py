"""Each client has a `torch.device` of its own, by which a factory such as `torch.zeros` finds it."""

import gc
import threading
from typing import Any
from weakref import WeakValueDictionary

import torch

from gradwire.frontends.torch.device import private
from gradwire.graph.journal import Journal
from gradwire_protos.errors import InvalidArgument, LimitExceeded

# torch keeps a device's index in one signed byte.
_MOST_DEVICES = 127
_journals: WeakValueDictionary[int, Journal] = WeakValueDictionary()
_lock = threading.Lock()


def _open_journals() -> dict[int, Journal]:
    return {index: journal for index, journal in _journals.items() if not journal.keeper.connection.is_closed}


def device_of(journal: Journal) -> torch.device:
    device: torch.device = journal.device or _assign_device(journal)
    return device


def _assign_device(journal: Journal) -> Any:
    if len(_open_journals()) == _MOST_DEVICES:
        gc.collect()
    with _lock:
        if journal.device is None:
            free = set(range(_MOST_DEVICES)) - _open_journals().keys()
            if not free:
                raise LimitExceeded(f"{_MOST_DEVICES} open clients have a torch device, which is the limit; close some")
            _journals[min(free)], journal.device = journal, torch.device(private.DEVICE_TYPE, min(free))
        return journal.device


def journal_of(device: torch.device) -> Journal:
    """Libraries often pass on only a device's type, which will do while there is one client."""
    index: int | None = device.index
    found = list(_open_journals().values()) if index is None else [_journals.get(index)]
    if len(found) != 1 or found[0] is None:
        raise InvalidArgument(f"{device} is not the device of one open client; use remote.device")
    return found[0]
