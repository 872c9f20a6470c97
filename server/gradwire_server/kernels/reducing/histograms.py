"""The edges of a histogram's bins."""

import torch
from torch import Tensor

from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir.dtypes import DType
from gradwire_server.kernels.registry import Context, kernel
from gradwire_server.kernels.usage import one_pass
from gradwire_server.torch_types import TORCH, number_in


@kernel("bin_edges", promotes=False, takes_numbers=True, usage=one_pass(casts=0))
def bin_edges(context: Context, low: Tensor | float, high: Tensor | float, *, bins: int, dtype: DType) -> Tensor:
    start, end, largest = number_in(low), number_in(high), torch.finfo(TORCH[dtype]).max
    if not -largest <= start <= end <= largest:
        raise InvalidArgument(f"the range is [{start}, {end}]; expected one that is in order, and finite in {dtype}")
    return torch.linspace(start, end, bins + 1, dtype=TORCH[dtype], device=context.device)
