"""Each client has a `torch.device` of its own, by which a factory such as `torch.zeros` finds it."""

import gc
import re
import threading
from typing import Any
from weakref import WeakValueDictionary

import torch

from gradwire.frontends.torch import DEVICE_TYPE
from gradwire.runtime.runtime import Runtime
from gradwire_protos.errors import InvalidArgument, LimitExceeded

# torch keeps a device's index in one signed byte.
_MOST_DEVICES = 127
_runtimes: WeakValueDictionary[int, Runtime] = WeakValueDictionary()
_lock = threading.Lock()
_IN_MESSAGE = re.compile(rf"\b{DEVICE_TYPE}(:\d+|\b(?! module| conj| neg)|(?=\w+Type))|\b{DEVICE_TYPE.title()}\b")
# Under `gradwire run`, maps the device and its type to "cuda:0" and "cuda".
aliases: dict[str, str] = {}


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
            _runtimes[min(free)], runtime.device = runtime, torch.device(DEVICE_TYPE, min(free))
        return runtime.device


def runtime_of(device: torch.device) -> Runtime:
    """The runtime of a device. Libraries often pass on only the type, which is enough while there is one client."""
    index: int | None = device.index
    found = list(_open_runtimes().values()) if index is None else [_runtimes.get(index)]
    if len(found) != 1 or found[0] is None:
        raise InvalidArgument(f"{name_of(device)} is not the device of one open client; use remote.device")
    return found[0]


def name_of(device: object) -> str:
    """The name of a device in messages. The borrowed type would send a reader to torch's pages on lazy tensors."""
    text = str(device)
    return aliases.get(text) or text.replace(DEVICE_TYPE, "gradwire")


def rename_in(error: BaseException) -> None:
    """Replaces the borrowed type's name in the message of one of torch's errors."""
    error.args = tuple(
        _IN_MESSAGE.sub(lambda found: name_of(found[0].lower()), x) if type(x) is str else x for x in error.args
    )


def renaming(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return function(*args, **kwargs)
    except Exception as error:
        rename_in(error)
        raise
