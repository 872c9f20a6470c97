"""Each client has a `torch.device` of its own, by which a factory such as `torch.zeros` finds it."""

import gc
import threading
from typing import Any
from weakref import WeakValueDictionary

import torch

from gradwire.frontends.torch.device import private
from gradwire.runtime.runtime import Runtime
from gradwire_protos.errors import InvalidArgument, LimitExceeded

# torch keeps a device's index in one signed byte.
_MOST_DEVICES = 127
_runtimes: WeakValueDictionary[int, Runtime] = WeakValueDictionary()
_lock = threading.Lock()


def _open_runtimes() -> dict[int, Runtime]:
    return {index: runtime for index, runtime in _runtimes.items() if not runtime.connection.is_closed}


def device_of(runtime: Runtime) -> torch.device:
    device: torch.device = runtime.device or _assign_device(runtime)
    return device


def _assign_device(runtime: Runtime) -> Any:
    if len(_open_runtimes()) == _MOST_DEVICES:
        gc.collect()
    with _lock:
        if runtime.device is None:
            free = set(range(_MOST_DEVICES)) - _open_runtimes().keys()
            if not free:
                raise LimitExceeded(f"{_MOST_DEVICES} open clients have a torch device, which is the limit; close some")
            _runtimes[min(free)], runtime.device = runtime, torch.device(private.DEVICE_TYPE, min(free))
        return runtime.device


def runtime_of(device: torch.device) -> Runtime:
    """Libraries often pass on only a device's type, which will do while there is one client."""
    index: int | None = device.index
    found = list(_open_runtimes().values()) if index is None else [_runtimes.get(index)]
    if len(found) != 1 or found[0] is None:
        raise InvalidArgument(f"{device} is not the device of one open client; use remote.device")
    return found[0]
