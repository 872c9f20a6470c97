"""Sorting and searching."""

from math import prod

import torch
from torch import Tensor

from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir.planning import Step
from gradwire_server import backend
from gradwire_server.kernels.direct import unless_empty
from gradwire_server.kernels.registry import Context, kernel
from gradwire_server.torch_types import cast, converted, workable

_LARGEST = 2**63 - 1


def sort_bytes(step: Step) -> int:
    """A stable sort keeps the values and their positions, and a second buffer of each."""
    x = step.operands[0]
    return prod(x.shape) * (16 + 2 * max(x.dtype.itemsize, 4 if x.dtype.is_inexact else 8))


@kernel("sort", promotes=False, workspace=0.5, extra_bytes=sort_bytes)
def sort(context: Context, x: Tensor, *, dim: int, descending: bool) -> tuple[Tensor, Tensor]:
    if not x.numel():
        return x, torch.empty_like(x, dtype=torch.int64)
    backend.active().require_sortable(x.shape[dim] if x.ndim else 1)
    values, indices = workable(x).sort(dim=dim, descending=descending, stable=True)
    return values, indices


def _sort_keys(x: Tensor) -> Tensor:
    """Integers in the order of the floats, with NaN last. torch's search goes astray at a NaN."""
    x = x.detach().double()
    magnitude = x.abs().view(torch.int64)
    return torch.where(x < 0, -magnitude, magnitude).masked_fill_(x.isnan(), _LARGEST)


def _search_bytes(step: Step) -> int:
    return 40 * sum(prod(spec.shape) for spec in step.operands)


@kernel("searchsorted", promotes=False, workspace=0, extra_bytes=_search_bytes)
@unless_empty
def searchsorted(context: Context, sequence: Tensor, values: Tensor, *, right: bool) -> Tensor:
    if sequence.is_floating_point() and not context.operands[1].shape and values.is_floating_point():
        # A number counts in the sequence's precision, so that 0.1 is found among float32 values.
        values = values.to(sequence.dtype)
    is_floating = sequence.is_floating_point() or values.is_floating_point()
    keys = (_sort_keys(x) if is_floating else cast(x, torch.int64) for x in (sequence, values))
    sequence, values = (x.contiguous() for x in keys)
    return torch.searchsorted(sequence, values, right=right)


def _nonzero_bytes(step: Step) -> int:
    return 10 * prod(step.operands[0].shape) + 16 * step.results[0].shape[0]


@kernel("nonzero", promotes=False, workspace=0, extra_bytes=_nonzero_bytes)
def nonzero(context: Context, x: Tensor, *, count: int) -> Tensor:
    mask = converted(x.detach(), torch.bool).reshape(-1)
    found = mask.count_nonzero()
    context.expectations.expect(
        found == count, lambda: InvalidArgument(f"count is {count}, but {int(found)} values are not zero")
    )
    positions = torch.empty(context.result.shape, dtype=torch.int64, device=x.device)
    if positions.numel():
        flat = torch.nonzero_static(mask, size=count, fill_value=0).squeeze(1)
        for d in reversed(range(x.ndim)):
            positions[:, d] = flat % x.shape[d]
            flat //= x.shape[d]
    return positions
