"""Devices, and what the namespace says of itself."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gradwire.frontends.numpy.standard.data_types import TYPES, isdtype
from gradwire.runtime.runtime import Runtime
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.limits import MAX_RANK


@dataclass(frozen=True)
class Device:
    """A client's server."""

    runtime: Runtime

    def __repr__(self) -> str:
        return f"<gradwire device: {str(self.runtime.connection.target) or 'a private server'}>"


def runtime_at(device: Any) -> Runtime:
    if not isinstance(device, Device):
        raise InvalidArgument(f"device is {device!r}; expected an Array's .device, and remote.get downloads one")
    return device.runtime


@dataclass(frozen=True)
class Info:
    _device: Device

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": MAX_RANK}

    def default_device(self) -> Device:
        return self._device

    def devices(self) -> list[Device]:
        return [self._device]

    def default_dtypes(self, *, device: Device | None = None) -> dict[str, np.dtype[Any]]:
        names = {"real floating": "float64", "complex floating": "complex128", "integral": "int64", "indexing": "int64"}
        return {kind: TYPES[name] for kind, name in names.items()}

    def dtypes(self, *, device: Device | None = None, kind: Any = None) -> dict[str, np.dtype[Any]]:
        return {name: dtype for name, dtype in TYPES.items() if kind is None or isdtype(dtype, kind)}
