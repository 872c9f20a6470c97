"""Between the wire's host arrays and the executor's values."""

import ctypes
from collections.abc import Sequence
from math import prod

import numpy as np
import torch
from torch import Tensor

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.indices import Array, narrowest_index_type
from gradwire_protos.ir.spec import Layout, Shape, Spec
from gradwire_protos.wire.codec import HostTensor
from gradwire_server import constants, derived
from gradwire_server.kernels.host_arrays import array_of, tensor_behind
from gradwire_server.kernels.overwriting import SMALLEST_BYTES
from gradwire_server.sparse import listing
from gradwire_server.sparse.tensor import Sparse, Value, values_of
from gradwire_server.torch_types import TORCH

_HOST = torch.device("cpu")
# What torch's allocator gives. MKL rounds differently at other alignments, and a replay must give the same bits.
_ALIGNMENT = 64


def aligned_array(shape: Shape, dtype: dtypes.DType) -> Array:
    """For an upload. One that is worth overwriting once it is stored gets memory of torch's own."""
    if (nbytes := prod(shape) * dtype.itemsize) >= SMALLEST_BYTES:
        return array_of(torch.empty(shape, dtype=TORCH[dtype]))
    memory = np.empty(nbytes + _ALIGNMENT, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory.data))
    return np.ndarray(shape, dtype.storage, memory, -address % _ALIGNMENT)


def unsent_values(spec: Spec, device: torch.device) -> Tensor:
    """For an operand of which only the shape and the type count."""
    return constants.on_device(0, TORCH[spec.dtype], device).expand(spec.values_shape)


def load(tensor: HostTensor, device: torch.device) -> Value | dtypes.Number:
    spec = tensor.spec
    if spec.layout is Layout.SCALAR and tensor.values is not None:
        return tensor.values.item()  # type: ignore[no-any-return]
    if tensor.values is None:
        values = unsent_values(spec, device)
    elif (received := tensor_behind(tensor.values)) is not None:
        # The array goes on holding this memory, so nothing overwrites it while the call may be tried again.
        values = received.detach() if device == _HOST else received.to(device)
    else:
        values = torch.from_numpy(tensor.values)
        values = values.view(torch.bfloat16) if spec.dtype is dtypes.BFLOAT16 else values
        values = values if device == _HOST else values.to(device)
    if tensor.keep_as:
        derived.keep(values)
    if not spec.is_sparse:
        return values
    pattern, slots = listing.read([torch.from_numpy(part) for part in tensor.index], spec.sparse_shape, device)
    return Sparse(pattern, values, slots)


def to_host(tensor: Tensor) -> Array:
    if tensor.nbytes >= SMALLEST_BYTES and tensor.is_cpu:
        return array_of(tensor.contiguous())
    if tensor.dtype == torch.bfloat16:
        tensor = tensor.view(torch.uint16)
    # Forcing takes four ops, even where there is nothing to do.
    needs_force = not tensor.is_cpu or tensor.requires_grad or tensor.is_conj() or tensor.is_neg()
    return tensor.contiguous().numpy(force=needs_force)


def unload(value: Value, spec: Spec, inputs: Sequence[Value], input_specs: Sequence[Spec]) -> HostTensor:
    values = to_host(values_of(value))
    if not isinstance(value, Sparse):
        return HostTensor(spec, values)
    spec = spec._replace(nnz=len(value.pattern))
    for position, (sent, sent_spec) in enumerate(zip(inputs, input_specs, strict=True)):
        is_as_sent = isinstance(sent, Sparse) and sent.pattern is value.pattern and sent.slots is None
        if is_as_sent and sent_spec.layout is spec.layout:
            return HostTensor(spec, values, pattern_of=position)
    index_type = TORCH[narrowest_index_type(spec.sparse_shape, len(value.pattern))]
    index = (listing.coo_index if spec.layout is Layout.COO else listing.csr_index)(value.pattern, index_type)
    return HostTensor(spec, values, tuple(map(to_host, index)))
