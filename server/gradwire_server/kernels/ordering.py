"""Sorting and searching."""

import torch
from torch import Tensor

from gradwire_protos.errors import InvalidArgument
from gradwire_server import backend
from gradwire_server.kernels.direct import unless_empty
from gradwire_server.kernels.registry import Context, kernel
from gradwire_server.kernels.usage import Form, Sizes, Use, elements, sorting
from gradwire_server.torch_types import cast, converted, workable

_LARGEST = 2**63 - 1


def _sort_use(sizes: Sizes) -> Use:
    x = sizes.x
    length = x.shape[sizes.params["dim"]] if x.shape else 1
    return Use(sorting(elements(x), length, sizes.itemsize), kept=8 * elements(x), form=Form.ONE_PASS)


@kernel("sort", promotes=False, usage=_sort_use)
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


def _search_use(sizes: Sizes) -> Use:
    counts = list(map(elements, sizes.operands))
    if any(spec.dtype.is_inexact for spec in sizes.operands):
        # `_sort_keys` holds four tensors of doubles and a mask, and the result is made only afterwards.
        return Use(max(33 * counts[0], 8 * counts[0] + 33 * counts[1]), form=Form.ONE_PASS, casts=0)
    return Use(form=Form.ROW_MAJOR)


@kernel("searchsorted", promotes=False, usage=_search_use)
@unless_empty
def searchsorted(context: Context, sequence: Tensor, values: Tensor, *, right: bool) -> Tensor:
    if sequence.is_floating_point() and not context.operands[1].shape and values.is_floating_point():
        # A number counts in the sequence's precision, so that 0.1 is found among float32 values.
        values = values.to(sequence.dtype)
    is_floating = sequence.is_floating_point() or values.is_floating_point()
    keys = (_sort_keys(x) if is_floating else cast(x, torch.int64) for x in (sequence, values))
    sequence, values = (x.contiguous() for x in keys)
    return torch.searchsorted(sequence, values, right=right)


def _nonzero_use(sizes: Sizes) -> Use:
    count = sizes.results[0].shape[0]
    # A GPU adds up the marks of the whole operand.
    marks = elements(sizes.x) * (10 if backend.active().defers_checks else 2)
    return Use(marks + 8 * count * (1 + sizes.x.ndim), form=Form.ONE_PASS, casts=0)


@kernel("nonzero", promotes=False, usage=_nonzero_use)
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
