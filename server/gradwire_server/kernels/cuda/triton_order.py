"""Turns the bits of any real type into integers in the same order, so that the median kernels compare no floats.

That keeps them clear of the GPU's handling of NaN, of subnormal numbers and of half precision.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from gradwire_server.torch_types import SIGNED

_INFINITY = {torch.float16: 0x7C00, torch.bfloat16: 0x7F80, torch.float32: 0xFF << 23, torch.float64: 0x7FF << 52}


class Encoding(NamedTuple):
    # Larger magnitudes are NaN. For integers it is the largest magnitude, which marks them as such.
    infinity: int
    # The sign bit for unsigned types, and otherwise 0.
    flip: int


def encoding_of(dtype: torch.dtype) -> Encoding:
    integers = torch.iinfo(SIGNED[dtype.itemsize])
    return Encoding(_INFINITY.get(dtype, integers.max), 0 if dtype.is_signed else integers.min)


@triton.jit
def load_keys(
    pointers: tl.tensor, inside: tl.tensor, infinity: tl.tensor, flip: tl.tensor, BITS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The keys, and which of them are numbers. NaN and padding get the largest key, and -0 that of 0."""
    largest: tl.constexpr = (1 << (BITS - 1)) - 1
    bits = tl.load(pointers, mask=inside, other=0).to(tl.int64 if BITS == 64 else tl.int32)
    magnitude = bits & largest
    is_number = inside & (magnitude <= infinity.to(bits.dtype))
    keys = tl.where((bits < 0) & (infinity != largest), -magnitude, bits ^ flip.to(bits.dtype))
    return tl.where(is_number, keys, largest), is_number


def as_integers(values: Tensor) -> Tensor:
    return values.resolve_neg().view(SIGNED[values.dtype.itemsize])
