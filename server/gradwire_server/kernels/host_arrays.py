"""NumPy's view of a tensor on the host, for memory that a later op may want to overwrite.

`Tensor.numpy` marks the memory for good as shared with NumPy, which rules that out. An array from here holds its
tensor instead, so the tensor's reference counts show for just how long it is shared.
"""

import numpy as np
import torch
from torch import Tensor

from gradwire_protos.ir.indices import Array
from gradwire_server.torch_types import TORCH

_TYPE_STRINGS = {theirs: np.dtype(dtype.storage).str for dtype, theirs in TORCH.items()}


class _Holder:
    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor
        self.__array_interface__ = {
            "version": 3,
            "data": (tensor.data_ptr(), False),
            "typestr": _TYPE_STRINGS[tensor.dtype],
            "shape": tuple(tensor.shape),
            "strides": tuple([stride * tensor.itemsize for stride in tensor.stride()]),
        }


def array_of(tensor: Tensor) -> Array:
    """bfloat16 comes as its bits."""
    assert tensor.device == torch.device("cpu")
    return np.asarray(_Holder(tensor.resolve_conj().resolve_neg()))


def tensor_behind(array: Array) -> Tensor | None:
    """The tensor for which `array_of` gave this array, if it did."""
    return array.base.tensor if isinstance(array.base, _Holder) else None
