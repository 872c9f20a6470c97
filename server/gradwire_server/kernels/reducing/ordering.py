"""Sorting and searching."""

import torch
from torch import Tensor

from gradwire_protos.errors import InvalidArgument
from gradwire_server import backend
from gradwire_server.kernels.direct import unless_empty
from gradwire_server.kernels.registry import Context, Halves, kernel
from gradwire_server.kernels.usage import Form, Sizes, Use, elements
from gradwire_server.kernels.workspaces import sorting
from gradwire_server.torch_types import cast, converted, workable

_LARGEST = 2**63 - 1


def _sort_use(sizes: Sizes) -> Use:
    x = sizes.x
    length = x.shape[sizes.params["dim"]] if x.shape else 1
    keys = sizes.result * backend.active().is_for_gpu
    return Use(sorting(elements(x), length, sizes.itemsize) + 2 * keys, kept=8 * elements(x), form=Form.ONE_PASS)


def in_order(x: Tensor, dim: int, *, descending: bool = False) -> tuple[Tensor, Tensor]:
    """The values of a stable sort in which every NaN is the largest, and where they came from."""
    device = backend.active()
    device.require_sortable(x.shape[dim] if x.ndim else 1)
    if (keys := device.comparable(x)) is x:
        values, order = x.sort(dim=dim, descending=descending, stable=True)
        return values, order
    order = keys.detach().argsort(dim=dim, descending=descending, stable=True)
    # No position occurs twice, so the gradient adds nothing up.
    return x.gather(dim, order), order


@kernel("sort", promotes=False, usage=_sort_use)
def sort(context: Context, x: Tensor, *, dim: int, descending: bool) -> tuple[Tensor, Tensor]:
    if not x.numel():
        return x, torch.empty_like(x, dtype=torch.int64)
    return in_order(workable(x), dim, descending=descending)


def _topk_use(sizes: Sizes) -> Use:
    x, made = sizes.x, elements(sizes.results[0])
    length, itemsize = x.shape[sizes.params["dim"]] if x.shape else 1, max(sizes.itemsize, 4)
    if backend.active().is_cuda:
        # Counts of each digit, for each slice and for each block of a slice.
        selecting = elements(x) // max(length, 1) * 2200 * (length >= 400) + elements(x) // 2
    else:
        # Each thread lists a slice's values with their positions.
        selecting = 16 * min(elements(x), length * torch.get_num_threads())
    ordering = made * (16 + 3 * itemsize) + sorting(made, sizes.params["k"], itemsize)
    return Use(max(selecting + made * (8 + itemsize), ordering), made * itemsize, kept=made * (16 + itemsize))


@kernel("topk", promotes=False, usage=_topk_use, halves=Halves.ALWAYS)
def topk(context: Context, x: Tensor, *, k: int, dim: int, largest: bool) -> tuple[Tensor, Tensor]:
    if not x.ndim or 0 in context.result.shape:
        values = x.reshape(-1)[: not x.ndim].reshape(context.result.shape)
        return values, x.new_zeros(context.result.shape, dtype=torch.int64)
    x = x.view(torch.uint8) if x.dtype == torch.bool else cast(x, context.dtype)
    if not backend.active().is_for_gpu:
        values, positions = x.topk(k, dim, largest)
        return values, positions
    # Selection takes every NaN for the largest value, but on CUDA torch's sort of what it selected does not.
    chosen, positions = x.topk(k, dim, largest, sorted=False)
    values, order = in_order(chosen, dim, descending=largest)
    return values, positions.gather(dim, order)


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
    marks = elements(sizes.x) * (10 if backend.active().is_for_gpu else 2)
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
