"""The parameters and buffers of lazy modules, which are moved before they have a shape.

Such a tensor stays an empty one on the CPU, and notes the device on which it is to be made.
"""

from collections.abc import Callable
from functools import partial
from inspect import signature
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter
from torch.nn.parameter import UninitializedBuffer, UninitializedParameter

from gradwire.frontends.torch.device import names, optimizers, private
from gradwire.frontends.torch.device.tensor import DeviceTensor


class _ForDevice:
    _device: torch.device

    @property
    def device(self) -> torch.device:
        return torch.device(names.aliases.get(str(self._device), self._device))

    def materialize(self: Any, shape: Any, device: Any = None, dtype: Any = None) -> None:
        made = torch.empty(shape, device=device or self._device, dtype=dtype or self.dtype)
        made = Parameter(made, self.requires_grad) if isinstance(self, Parameter) else made
        del self._device
        vars(made).update(vars(self))
        private.swap(self, made)
        optimizers.note_move()

    def __repr__(self) -> str:
        return f"<{_ORDINARY[type(self)].__name__}>"

    def __deepcopy__(self: Any, memo: dict[int, Any]) -> Any:
        made = memo[id(self)] = _ORDINARY[type(self)](self.requires_grad, self._device, self.dtype)
        return made

    def __reduce_ex__(self: Any, protocol: Any) -> Any:
        return _ORDINARY[type(self)], (self.requires_grad,)


class _DeviceUninitializedParameter(_ForDevice, UninitializedParameter):  # type: ignore[misc, override]
    pass


class _DeviceUninitializedBuffer(_ForDevice, UninitializedBuffer):  # type: ignore[misc, override]
    pass


_ON_DEVICE: dict[type, type] = {
    UninitializedParameter: _DeviceUninitializedParameter,
    UninitializedBuffer: _DeviceUninitializedBuffer,
}
_ORDINARY = {ours: kind for kind, ours in _ON_DEVICE.items()}


def is_uninitialized(x: Tensor) -> bool:
    return type(x) in _ON_DEVICE or type(x) in _ORDINARY


def _new(native: Callable[..., Any], kind: type, *args: Any, **kwargs: Any) -> Any:
    """torch's constructor would make a subclass of one of our tensors, which loses its value."""
    given = signature(native).bind(kind, *args, **kwargs).arguments
    like = torch.empty(0, device=given.get("device"))
    if kind not in _ON_DEVICE or not isinstance(like, DeviceTensor):
        return native(kind, *args, **kwargs)
    made = native(**{**given, "cls": _ON_DEVICE[kind], "device": "cpu"})
    made._device = like.device
    return made


def convert(x: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    """In place, `x` takes the device and the type that `function` gives to a tensor like it."""
    like = function(torch.empty(0, dtype=x.dtype, device=x.device))
    made = _ORDINARY.get(type(x), type(x))(x.requires_grad, like.device, like.dtype)
    vars(made).update({name: value for name, value in vars(x).items() if name != "_device"})
    private.swap(x, made)
    return x


def install() -> None:
    for kind in _ON_DEVICE:
        kind.__new__ = staticmethod(partial(_new, kind.__new__))  # type: ignore[method-assign]
