"""`torch.Generator(device)` for the gradwire device, for which torch itself can make none.

A random op on the server takes only its seed from a generator, so ours is a CPU generator that names another device.
"""

from typing import Any

import torch
from torch.jit._builtins import _register_builtin

from gradwire.frontends.torch import DEVICE_TYPE

_Native: Any = torch._C.Generator
# The types of device that mean a server.
device_types = {DEVICE_TYPE}
# Where a random op that is given no generator takes its seed. None is the CPU's default one.
default: Any = None


class DeviceGenerator(_Native):  # type: ignore[misc]
    _device: torch.device

    def __new__(cls, device: torch.device) -> "DeviceGenerator":
        made: DeviceGenerator = super().__new__(cls)
        made._device = device
        return made

    @property
    def device(self) -> torch.device:
        return self._device

    def clone_state(self) -> "DeviceGenerator":
        made = DeviceGenerator(self._device)
        made.set_state(self.get_state())
        return made

    def __deepcopy__(self, memo: dict[int, Any]) -> "DeviceGenerator":
        return self.clone_state()

    def __reduce__(self) -> Any:
        """As a CPU generator, which loads anywhere and gives the device the same seeds."""
        return super().clone_state().__reduce__()


class _AnyGenerator(type(_Native)):  # type: ignore[misc]
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if cls is not Generator:
            return super().__call__(*args, **kwargs)
        device = next(iter((*args, *kwargs.values())), None)
        if isinstance(device, str | torch.device) and torch.device(device).type in device_types:
            return DeviceGenerator(torch.device(device))
        return _Native(*args, **kwargs)

    def __instancecheck__(cls, x: Any) -> bool:
        return isinstance(x, _Native) if cls is Generator else bool(super().__instancecheck__(x))

    def __subclasscheck__(cls, kind: type) -> bool:
        return issubclass(kind, _Native) if cls is Generator else bool(super().__subclasscheck__(kind))


class Generator(_Native, metaclass=_AnyGenerator):  # type: ignore[misc]
    """torch's `Generator`, which also takes the gradwire device."""

    __module__ = "torch"


def install() -> None:
    # TorchScript knows the constructor by its id.
    _register_builtin(Generator, "aten::Generator")
    torch.Generator = Generator  # type: ignore[misc]
