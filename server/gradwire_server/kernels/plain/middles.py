"""Finds the middles of each slice by a stable sort, which defines the rule for ties."""

from math import prod

import numpy as np
import torch
from torch import Tensor

from gradwire_protos.ir.spec import Shape
from gradwire_server.backend import Middles
from gradwire_server.kernels.plain.keys import comparable, require_sortable
from gradwire_server.torch_types import workable


def find_middles(slices: Tensor, with_positions: bool) -> Middles:
    require_sortable(slices.shape[1])
    rows = workable(slices).mT.flatten(0, 1)
    order = comparable(rows).argsort(dim=1, stable=True)
    count = rows.shape[1] - rows.isnan().sum(1, keepdim=True)
    positions = order.gather(1, torch.cat([(count - 1).clamp(min=0) // 2, count // 2], dim=1))
    return Middles(rows.gather(1, positions), torch.where(count > 0, positions, -1))


def workspace(shape: Shape, itemsize: int, with_positions: bool) -> int:
    """A copy of the rows and masks, and the 40 to 52 bytes for each element of CUDA's stable sort of long rows."""
    return prod(shape) * (44 + 4 * max(itemsize, 4))


def agree(found: Middles, expected: Middles) -> bool:
    assert found.positions is not None and expected.positions is not None
    values = workable(found.values)
    same = (values == expected.values) | (values.isnan() & expected.values.isnan())
    return bool(same.all()) and torch.equal(found.positions, expected.positions)


def awkward_slices(shape: Shape, dtype: torch.dtype) -> Tensor:
    """Slices on the host to try a kernel with: random bits, many ties, extremes, and any share of NaN."""
    random = np.random.default_rng(0)
    outer, length, inner = shape
    bits = random.integers(256, size=(outer * inner, length * dtype.itemsize), dtype=np.uint8)
    rows = torch.from_numpy(bits).view(dtype)
    if dtype.is_floating_point:
        info = torch.finfo(dtype)
        special = [-0.0, 0.0, info.tiny * info.eps, -torch.inf, torch.inf, -torch.nan]
    else:
        special = [torch.iinfo(dtype).max, torch.iinfo(dtype).min, 1]
    choices = torch.tensor(special, dtype=dtype, device=rows.device)
    # Assigned as bytes, since torch cannot index every type.
    elements = bits.reshape(len(rows), length, -1)
    choices_bits = choices.view(torch.uint8).numpy().reshape(len(special), -1)
    for first, kinds in enumerate((2, len(special)), 1):
        elements[first::3] = choices_bits[random.integers(kinds, size=tuple(rows[first::3].shape))]
    if dtype.is_floating_point:
        share = np.linspace(0, 1.01, len(rows))[:, None]
        rows[torch.from_numpy(random.random(tuple(rows.shape)) < share)] = torch.nan
    return rows.reshape(outer, inner, length).mT.contiguous()
