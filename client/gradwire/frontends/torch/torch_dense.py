"""Strided torch tensors, and their memory as NumPy arrays."""

import ctypes
import mmap
import sys
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from gradwire.local import readers
from gradwire.local.library import Home, Library
from gradwire.local.operand import Kind, Operand
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.dtypes import DType
from gradwire_protos.ir.indices import Array
from gradwire_protos.ir.spec import Shape

NATIVE_TYPES = {dtype: getattr(torch, name) for name, dtype in dtypes.BY_NAME.items() if hasattr(torch, name)}
_DTYPES = {native: dtype for dtype, native in NATIVE_TYPES.items()}
# torch cannot add its wide unsigned types, and a long sum in a narrow floating type drifts.
_SUMMED_AS = {
    **dict.fromkeys((torch.uint16, torch.uint32, torch.uint64), torch.int64),
    **dict.fromkeys((torch.float16, torch.bfloat16, torch.float32), torch.float64),
    torch.complex64: torch.complex128,
}
# Half precision ends at 65,504.
FITS_ANY_FLOAT = 6e4
_HOST = torch.device("cpu")
_GRAPH_CAPTURE = torch._C._TorchDispatchModeKey.PROXY
_HUGE_PAGES_FROM = 4 << 20
_libc = ctypes.CDLL(None) if sys.platform == "linux" else None


def dtype_of(dtype: torch.dtype) -> DType:
    return _DTYPES.get(dtype) or dtypes.by_name(str(dtype).removeprefix("torch."))


def check_plain(tensor: Tensor) -> None:
    """Refuses a tensor whose meaning is more than its data, since only the data would cross the wire."""
    functorch = torch._C._functorch
    # Within a transform, even the result of a call on constants would be wrapped, and have no memory to fill.
    is_transformed = torch._C._are_functorch_transforms_active() or functorch.is_functorch_wrapped_tensor(tensor)
    if is_transformed or functorch.is_legacy_batchedtensor(tensor):
        raise InvalidArgument(
            "torch.func transforms and batched gradients cannot see through a remote op; "
            "use torch.autograd, remote.vjp or remote.value_and_grad"
        )
    if forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None:
        raise InvalidArgument("forward-mode differentiation cannot see through a remote op; use reverse mode")
    if torch._C._is_tracing() or torch._C._get_dispatch_mode(_GRAPH_CAPTURE):
        raise InvalidArgument("torch.jit.trace and make_fx cannot record a remote op; call it outside the graph")
    if tensor.is_nested or tensor.is_meta or type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        raise InvalidArgument(f"this {type(tensor).__name__} on {tensor.device} holds no plain data to send")


class _Memory:
    """Lends a tensor's memory to NumPy. `Tensor.numpy` would stop the tensor from ever being resized."""

    def __init__(self, tensor: Tensor, shape: Shape, dtype: DType, strides: Shape | None = None) -> None:
        self.tensor = tensor
        self.__array_interface__ = {
            "version": 3,
            "data": (tensor.data_ptr(), False),
            "typestr": dtype.storage.str,
            "shape": shape,
            "strides": strides,
        }


def to_host(tensor: Tensor) -> Array:
    if not tensor.is_cpu or tensor.is_conj() or tensor.is_neg():
        tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    shape, dtype = tensor.shape, _DTYPES[tensor.dtype]
    if 0 in shape or tensor._is_zerotensor():
        return np.zeros(shape, dtype.storage)
    strides = None if tensor.is_contiguous() else tuple(step * dtype.itemsize for step in tensor.stride())
    return np.asarray(_Memory(tensor, shape, dtype, strides))


def _empty(shape: Shape, dtype: DType) -> Tensor:
    tensor = torch.empty(shape, dtype=NATIVE_TYPES[dtype], device=_HOST)
    if _libc and tensor.nbytes >= _HUGE_PAGES_FROM:
        # As NumPy does: faulting in small pages would cost more than receiving the data.
        start = tensor.data_ptr() & -mmap.PAGESIZE
        _libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(tensor.nbytes), mmap.MADV_HUGEPAGE)
    return tensor


class TorchLibrary(Library):
    rank = 1
    prefers_double = False

    def native_type(self, dtype: DType) -> torch.dtype:
        native: torch.dtype = NATIVE_TYPES[dtype]
        return native

    def to_host(self, values: Tensor) -> Array:
        return to_host(values)

    def allocate(self, shape: Shape, dtype: DType) -> Array:
        if 0 in shape:
            return np.empty(shape, dtype.storage)
        return np.asarray(_Memory(_empty(shape, dtype), shape, dtype))

    def from_host(self, array: Array, dtype: DType, device: str) -> Tensor:
        memory: Any = array.base
        if not isinstance(memory, _Memory):
            return self.copy_of(array, dtype, device)
        return memory.tensor if device == "cpu" else memory.tensor.to(device)

    def copy_of(self, array: Array, dtype: DType, device: str) -> Tensor:
        tensor = _empty(array.shape, dtype)
        to_host(tensor)[...] = array
        return tensor.to(device)

    def cast(self, values: Tensor, dtype: DType) -> Tensor:
        return values.detach().to(NATIVE_TYPES[dtype])

    def can_overwrite(self, x: Tensor) -> bool:
        return x.layout is torch.strided

    def overwrite(self, x: Tensor, values: Any) -> None:
        # A leaf can only have been written under `no_grad`.
        with torch.set_grad_enabled(torch.is_grad_enabled() and not (x.is_leaf and x.requires_grad)):
            x.copy_(torch.as_tensor(values))

    def overlaps(self, x: Tensor, other: Any) -> bool:
        if not isinstance(other, Tensor) or other.layout is not torch.strided or other.device != x.device:
            return False
        is_one_storage = x.untyped_storage().data_ptr() == other.untyped_storage().data_ptr()
        return is_one_storage and (not x.is_cpu or np.shares_memory(to_host(x), to_host(other)))

    def add_up(self, values: Tensor, rows: Array, count: int) -> Tensor:
        used, places = (self.copy_of(x, dtypes.INT64, str(values.device)) for x in np.unique(rows, return_inverse=True))
        # Apple's GPUs have no double precision.
        terms = values if values.is_mps else values.to(_SUMMED_AS.get(values.dtype, values.dtype))
        sums = terms.new_zeros(len(used), *values.shape[1:]).index_add_(0, places, terms)
        narrow = values.dtype if values.is_floating_point() or values.is_complex() else terms.dtype
        total = sums.new_zeros(count, *values.shape[1:], dtype=narrow)
        return total.index_put_((used,), sums.to(narrow)).to(values.dtype)


LIBRARY = TorchLibrary()
_ON_CPU = Kind(Home(LIBRARY))


def to_operand(x: Tensor) -> Operand:
    check_plain(x)
    kind = _ON_CPU if x.is_cpu else Kind(Home(LIBRARY, str(x.device)))
    return Operand(readers.dense_spec(dtype_of(x.dtype), x.shape), x, kind)
