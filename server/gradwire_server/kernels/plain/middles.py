"""Finds the middles of each slice by a stable sort, which defines the rule for ties."""

import torch
from torch import Tensor

from gradwire_server.backend import Middles
from gradwire_server.kernels.plain.keys import require_sortable
from gradwire_server.torch_types import workable


def find_middles(slices: Tensor, with_positions: bool) -> Middles:
    require_sortable(slices.shape[1])
    rows = workable(slices).mT.flatten(0, 1)
    # CUDA's radix sort goes by bits: it would put -0 before 0, and a NaN with its sign bit set first.
    comparable = torch.where(rows.isnan(), torch.nan, rows + 0.0) if rows.is_floating_point() else rows
    order = comparable.argsort(dim=1, stable=True)
    count = rows.shape[1] - rows.isnan().sum(1, keepdim=True)
    positions = order.gather(1, torch.cat([(count - 1).clamp(min=0) // 2, count // 2], dim=1))
    return Middles(rows.gather(1, positions), torch.where(count > 0, positions, -1))
