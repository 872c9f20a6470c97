"""Replaces or extends the private parts of torch that have no hook for a new device."""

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
        # Dynamo's import expects `torch` and `torch._C` to hold the same functions. After it, that no longer matters.
        if "torch._dynamo" not in sys.modules:
            setattr(torch._C, name, getattr(torch, name))
    torch._C._is_autocast_available = with_our_flags(torch._C._is_autocast_available)
    torch.clear_autocast_cache = clear_caches


def replace_function(module: Any, name: str, replacement: Callable[..., Any]) -> None:
    """Replaces a function of torch, and tells TorchScript, which knows those functions by their ids."""
    builtins: Any = import_module("torch.jit._builtins")
    if op := builtins._find_builtin(getattr(module, name)):
        builtins._register_builtin(replacement, op)
    # `pickle` finds a function by these.
    replacement.__module__, replacement.__qualname__ = module.__name__, name
    setattr(module, name, replacement)


def register_for_optimizers(kind: type[Tensor]) -> None:
    """Optimizers and gradient clipping use foreach and fused ops only for the classes and devices that torch lists."""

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


def around_loading(
    place: Callable[[Tensor], Tensor], before_sparse: Callable[..., None], wrap_legacy_load: Callable[..., Any]
) -> None:
    """Hooks into `torch.load`.

    `place` replaces each dense tensor that it makes, and `before_sparse` sees the layout and parts of each sparse one.
    `wrap_legacy_load` gets the function that reads the non-zip format, followed by that function's arguments.
    """

    def placing(rebuild: Callable[..., Tensor]) -> Callable[..., Tensor]:
        return wraps(rebuild)(lambda *args, **kwargs: place(rebuild(*args, **kwargs)))

    utils: Any = torch._utils
    rebuild_sparse = utils._rebuild_sparse_tensor

    @wraps(rebuild_sparse)
    def rebuild_unchecked(layout: torch.layout, data: Any) -> Tensor:
        before_sparse(layout, *data)
        sparse: Tensor = rebuild_sparse(layout, data)
        if is_on_device(sparse):
            # torch has no kernel to check indices on the device. The server checks them.
            utils._sparse_tensors_to_validate[:] = [x for x in utils._sparse_tensors_to_validate if x is not sparse]
        return sparse

    utils._rebuild_tensor_v2, utils._rebuild_tensor_v3 = map(
        placing, (utils._rebuild_tensor_v2, utils._rebuild_tensor_v3)
    )
    utils._rebuild_sparse_tensor = rebuild_unchecked
    # `weights_only` caches the functions that a file may call, and may hold the ones that were just replaced.
    import_module("torch._weights_only_unpickler")._get_allowed_globals.cache_clear()
    torch.serialization._legacy_load = partial(wrap_legacy_load, torch.serialization._legacy_load)


def register_collate(kind: type[Tensor], collate: Callable[..., Tensor]) -> None:
    import_module("torch.utils.data._utils.collate").default_collate_fn_map[kind] = collate


def register_device_module() -> None:
    """Checkpointing looks for `torch.<device type>`. Ours has no state, since seeds come from the CPU's generator."""
    if not hasattr(torch, DEVICE_TYPE):
        setattr(torch, DEVICE_TYPE, ModuleType(f"torch.{DEVICE_TYPE}"))
