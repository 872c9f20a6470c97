"""Replaces or extends the parts of torch that have no hook for a new device. test_private.py covers them too."""

import sys
from collections.abc import Callable, Mapping
from functools import partial, wraps
from importlib import import_module
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from gradwire.frontends.torch import DEVICE_TYPE
from gradwire.frontends.torch.device.private import (
    AUTOCAST_FLAGS,
    AUTOCAST_KEY,
    FALLBACKS,
    Op,
    is_on_device,
    register_kernel,
)


def register_autocast(kernels: Mapping[Op, Callable[..., Any]], on_leaving: Callable[[], None]) -> None:
    """The kernels run above autograd, for tensors of any device, while autocast is on for ours."""
    FALLBACKS.fallback(torch.library.fallthrough_kernel, AUTOCAST_KEY.name)
    for op, kernel in kernels.items():
        register_kernel(op, kernel, [AUTOCAST_KEY])

    def with_our_flags(function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if DEVICE_TYPE not in (*args[:1], kwargs.get("device_type")):
                return function(*args, **kwargs)
            kwargs.pop("device_type", None)
            # Our tensors do not carry the key, so the thread does. torch masks it while autocast is off.
            torch._C._dispatch_tls_set_dispatch_key_included(AUTOCAST_KEY, True)
            return function(AUTOCAST_FLAGS, *args[1:], **kwargs)

        return call

    def clear_caches(clear: Callable[[], None] = torch.clear_autocast_cache) -> None:
        clear()
        on_leaving()

    for name in ("is_autocast_enabled", "set_autocast_enabled", "get_autocast_dtype", "set_autocast_dtype"):
        replace_function(torch, name, with_our_flags(getattr(torch, name)))
        # As it loads, torch's compiler lists these under both names. If it has, it sees through the replacement.
        if "torch._dynamo" not in sys.modules:
            setattr(torch._C, name, getattr(torch, name))
    torch._C._is_autocast_available = with_our_flags(torch._C._is_autocast_available)
    torch.clear_autocast_cache = clear_caches


def replace_function(module: Any, name: str, replacement: Callable[..., Any]) -> None:
    """TorchScript knows torch's functions by their ids, so it is told of the replacement."""
    builtins: Any = import_module("torch.jit._builtins")
    if op := builtins._find_builtin(getattr(module, name)):
        builtins._register_builtin(replacement, op)
    # `pickle` finds a function by these.
    replacement.__module__, replacement.__qualname__ = module.__name__, name
    setattr(module, name, replacement)


def register_for_optimizers(kind: type[Tensor]) -> None:
    """Optimizers and gradient clipping use ops on lists only for the classes and the devices that torch lists."""

    def with_ours(listing: Callable[[], list[str]]) -> Callable[[], list[str]]:
        return lambda: [*listing(), DEVICE_TYPE]

    for module in map(import_module, ("torch.optim.optimizer", "torch.utils._foreach_utils")):
        module._foreach_supported_types.append(kind)
        for name in ("_get_foreach_kernels_supported_devices", "_get_fused_kernels_supported_devices"):
            setattr(module, name, with_ours(getattr(module, name)))


def around_module_moves(wrap: Callable[[torch.nn.Module, Any], Any]) -> None:
    """`Module.to`, `cpu` and the like all convert each tensor by one function, which `wrap` gets to replace."""
    apply: Any = torch.nn.Module._apply

    def wrapped(module: torch.nn.Module, fn: Any, *args: Any, **kwargs: Any) -> Any:
        return apply(module, wrap(module, fn), *args, **kwargs)

    torch.nn.Module._apply = wrapped  # type: ignore[method-assign, assignment]


def around_adam(wrap: Callable[[Callable[..., None]], Callable[..., None]]) -> None:
    """Adam and AdamW update lists of tensors by one function, which `wrap` gets to replace."""
    module: Any = import_module("torch.optim.adam")
    module._multi_tensor_adam = wrap(module._multi_tensor_adam)


def around_loading(place: Callable[[Tensor], Tensor], wrap_older_format: Callable[..., Any]) -> None:
    """`place` gets each dense tensor that `torch.load` makes, and gives the one to use."""

    def followed_by(finish: Callable[[Tensor], Tensor], rebuild: Callable[..., Tensor]) -> Callable[..., Tensor]:
        return wraps(rebuild)(lambda *args, **kwargs: finish(rebuild(*args, **kwargs)))

    def unchecked(sparse: Tensor) -> Tensor:
        """torch has no kernel to check its indices on the device. The server checks them."""
        pending = torch._utils._sparse_tensors_to_validate
        if is_on_device(sparse):
            pending[:] = [x for x in pending if x is not sparse]
        return sparse

    for name, finish in (("tensor_v2", place), ("tensor_v3", place), ("sparse_tensor", unchecked)):
        setattr(torch._utils, f"_rebuild_{name}", followed_by(finish, getattr(torch._utils, f"_rebuild_{name}")))
    # It lists the functions that a file may call, and may have done so already.
    import_module("torch._weights_only_unpickler")._get_allowed_globals.cache_clear()
    torch.serialization._legacy_load = partial(wrap_older_format, torch.serialization._legacy_load)


def register_collate(kind: type[Tensor], collate: Callable[..., Tensor]) -> None:
    import_module("torch.utils.data._utils.collate").default_collate_fn_map[kind] = collate


def register_device_module() -> None:
    """Checkpointing looks for `torch.<device type>`. Ours has no state, since seeds come from the CPU's generator."""
    if not hasattr(torch, DEVICE_TYPE):
        setattr(torch, DEVICE_TYPE, ModuleType(f"torch.{DEVICE_TYPE}"))
