"""The name "cuda" on tensors: where a program gives a device it means ours, and where it asks it is told "cuda:0"."""

import sys
import warnings
from collections.abc import Callable
from functools import partial, wraps
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor, UntypedStorage
from torch.nn import DataParallel
from torch.nn.parameter import UninitializedTensorMixin  # type: ignore[attr-defined]
from torch.utils import _device as default_device
from torch.utils._pytree import tree_map_only

from gradwire.frontends.torch import DEVICE_TYPE, generators
from gradwire.frontends.torch.device import names, patches, private, torch_load
from gradwire.frontends.torch.device.lowerings import BACKEND_KERNELS
from gradwire.frontends.torch.device.tensor import DeviceTensor, SparseTensor

CUDA = torch.device("cuda", 0)
# Code in these modules sees a tensor's real device. torch's would otherwise choose CUDA's kernels, or use its pointers.
_SEE_REAL_DEVICE = (
    "gradwire.",
    "torch._tensor",
    *(f"torch.nn.modules.{x}" for x in ("activation", "rnn", "transformer")),
)
# These functions look at `device` before torch's dispatcher does, or are commonly given `pin_memory` or a bare index.
_CONSTRUCTORS = """
    arange as_tensor asarray empty eye full linspace ones rand randint randn randperm scalar_tensor
    sparse_compressed_tensor sparse_coo_tensor sparse_csc_tensor sparse_csr_tensor tensor zeros"""
_METHODS = "new new_empty new_full new_ones new_tensor new_zeros"
_LEGACY_TYPES = "BFloat16 Bool Byte Char Double Float Half Int Long Short"
_PRIORITY = 0

_ours = torch.device(DEVICE_TYPE)
_pinned: WeakSet[UntypedStorage] = WeakSet()
_downloaded: WeakSet[UntypedStorage] = WeakSet()


def resolved(device: Any) -> Any:
    """Our device for any name of the GPU, and anything else as it is."""
    if type(device) is int:
        device = torch.device("cuda", device)
    elif isinstance(device, str) and device.startswith("cuda"):
        device = torch.device(device)
    if type(device) is not torch.device or device.type != "cuda":
        return device
    if device.index:
        raise RuntimeError(f"there is no {device}: under gradwire run the server is the one GPU, {CUDA}")
    return _ours


def _with_device_resolved(function: Callable[..., Any], position: int | None = None) -> Callable[..., Any]:
    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if position is not None and len(args) > position:
            args = (*args[:position], resolved(args[position]), *args[position + 1 :])
        if "device" in kwargs:
            kwargs["device"] = resolved(kwargs["device"])
        if kwargs.get("pin_memory") and kwargs.get("device") != _ours:
            return _noted_as_pinned(function(*args, **{**kwargs, "pin_memory": False}))
        return function(*args, **kwargs)

    return call


def _noted_as_pinned(x: Tensor) -> Tensor:
    if x.layout is torch.strided:
        _pinned.add(x.untyped_storage())
    return x


def _is_pinned(x: Tensor, device: Any = None) -> bool:
    return x.layout is torch.strided and x.untyped_storage() in _pinned


def _pin_memory(x: Tensor, device: Any = None) -> Tensor:
    """An upload takes its own copy, so pinning would gain nothing."""
    if not x.is_cpu:
        raise RuntimeError(f"cannot pin a tensor on {names.name_of(x.device)}; only CPU tensors can be pinned")
    return x if _is_pinned(x) else _noted_as_pinned(x.clone())


def _cuda(x: Tensor, device: Any = None, non_blocking: bool = False, memory_format: Any = torch.preserve_format) -> Any:
    if resolved("cuda" if device is None else device) != _ours:
        raise RuntimeError(f"{device} is not a CUDA device")
    return x.to(_ours, memory_format=memory_format)


def _device_as_seen(x: Tensor) -> torch.device:
    device = private.device_of(x)
    is_renamed = device == _ours and not sys._getframe(1).f_globals.get("__name__", "").startswith(_SEE_REAL_DEVICE)
    return CUDA if is_renamed else device


def _is_cuda(x: Tensor) -> bool:
    is_ours = private.device_of(x) in (_ours, CUDA)
    return is_ours and not sys._getframe(1).f_globals.get("__name__", "").startswith(_SEE_REAL_DEVICE)


class _LegacyType(type):
    """The metaclass of our `torch.cuda.FloatTensor` and the like."""

    cpu_type: Any

    def __call__(cls, *args: Any, device: Any = None) -> Tensor:
        if len(args) == 1 and isinstance(args[0], Tensor):
            return args[0].to(_ours, cls.dtype)
        return _cuda(cls.cpu_type(*args), device)  # type: ignore[no-any-return]

    def __instancecheck__(cls, x: Any) -> bool:
        return isinstance(x, Tensor) and private.is_on_device(x) and x.dtype is cls.dtype

    @property
    def dtype(cls) -> torch.dtype:
        return cls.cpu_type.dtype  # type: ignore[no-any-return]


def _legacy_type(name: Any) -> _LegacyType | None:
    is_text = isinstance(name, str) and name.startswith("torch.cuda.")
    kind = getattr(torch.cuda, name.removeprefix("torch.cuda.")) if is_text else name
    return kind if isinstance(kind, _LegacyType) else None


def _typed(native: Callable[..., Any], x: Tensor, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
    if dtype is None:
        return native(x).replace(f".{DEVICE_TYPE}.", ".cuda.")
    return x.to(_ours, kind.dtype) if (kind := _legacy_type(dtype)) else native(x, dtype, *args, **kwargs)


def _set_default_type(native: Callable[[Any], None], kind: Any) -> None:
    legacy = _legacy_type(kind)
    native(legacy.cpu_type if legacy else kind)
    torch.set_default_device(_ours if legacy else None)


def _scatter(parallel: DataParallel[Any], inputs: Any, kwargs: Any, device_ids: Any) -> tuple[Any, Any]:
    """With one GPU, `DataParallel` only moves the arguments there."""
    inputs, kwargs = tree_map_only(Tensor, _cuda, (inputs, kwargs))
    return (inputs,), (kwargs,)


def _rename_attributes() -> None:
    native_type = Tensor.type
    replacements = {
        **{name: _with_device_resolved(getattr(Tensor, name)) for name in _METHODS.split()},
        "to": _with_device_resolved(Tensor.to, 1),
        "cuda": wraps(Tensor.cuda)(_cuda),
        "type": wraps(native_type)(lambda *args, **kwargs: _typed(native_type, *args, **kwargs)),
        "pin_memory": _pin_memory,
        "is_pinned": _is_pinned,
        "device": property(_device_as_seen),
        "is_cuda": property(_is_cuda),
        "record_stream": lambda x, stream: None,
        "_make_wrapper_subclass": staticmethod(_with_device_resolved(Tensor._make_wrapper_subclass)),
    }
    for name, replacement in replacements.items():
        setattr(Tensor, name, replacement)
    DataParallel.scatter = _scatter  # type: ignore[method-assign, assignment]
    torch.set_default_tensor_type = partial(_set_default_type, torch.set_default_tensor_type)
    UninitializedTensorMixin._allowed_methods += [Tensor.to, Tensor.cuda]
    for name in _LEGACY_TYPES.split():
        members = {"cpu_type": getattr(torch, f"{name}Tensor"), "is_cuda": True, "__module__": "torch.cuda"}
        setattr(torch.cuda, f"{name}Tensor", _LegacyType(f"{name}Tensor", (), members))


def _resolve_in_factories() -> None:
    # A default device goes to the functions on this list, which must be torch's own and not our wrappers.
    default_device._device_constructors()
    context: Any = default_device.DeviceContext
    context.__init__ = _with_device_resolved(context.__init__, 1)
    get_default = torch.get_default_device
    torch.get_default_device = lambda: CUDA if (found := get_default()) == _ours else found
    for name in _CONSTRUCTORS.split():
        patches.replace_function(torch, name, _with_device_resolved(getattr(torch, name)))
    torch._C._nn._parse_to = _with_device_resolved(torch._C._nn._parse_to, 0)
    # The other factories end in these ops. On a build with CUDA, torch warns that its kernels are replaced.
    with warnings.catch_warnings(action="ignore"):
        for op in BACKEND_KERNELS:
            if any(each.name == "device" for each in private.schema_of(op).arguments):
                private.register_kernel(op, _with_device_resolved(op), private.FOR_CUDA)
    for kind in (DeviceTensor, SparseTensor):
        kind.__torch_dispatch__ = classmethod(partial(_dispatch, kind.__torch_dispatch__))  # type: ignore[assignment]


def _dispatch(native: Callable[..., Any], kind: type, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    if kwargs and "device" in kwargs:
        kwargs = {**kwargs, "device": resolved(kwargs["device"])}
    return native(op, types, args, kwargs)


def _noting_download(pickled: Callable[[Any], Tensor]) -> Callable[[Any], Tensor]:
    def noting(x: DeviceTensor) -> Tensor:
        local = pickled(x)
        _downloaded.update(part.untyped_storage() for part in private.dense_parts_of(local))
        return local

    return noting


def _to_cuda(storage: UntypedStorage, device: Any = None, non_blocking: bool = False) -> UntypedStorage:
    return torch_load.send_to(storage, resolved("cuda" if device is None else device))


def _rename_in_files() -> None:
    """Has `torch.save` tag device tensors as "cuda:0", and `torch.load` bring such tensors back to the device."""
    for kind in (DeviceTensor, SparseTensor):
        kind._pickled = _noting_download(kind._pickled)  # type: ignore[method-assign, assignment]
    torch.serialization.register_package(
        _PRIORITY,
        lambda storage: str(CUDA) if storage in _downloaded else None,
        lambda storage, location: _to_cuda(storage, location) if location.startswith("cuda") else None,  # type: ignore[arg-type]
    )
    # For `map_location=lambda storage, location: storage.cuda()`.
    UntypedStorage.cuda = _to_cuda  # type: ignore[method-assign, assignment]


def install(device: torch.device) -> None:
    global _ours
    _ours = device
    names.aliases.update({str(device): str(CUDA), DEVICE_TYPE: CUDA.type})
    generators.device_types.add(CUDA.type)
    _rename_attributes()
    _resolve_in_factories()
    _rename_in_files()
