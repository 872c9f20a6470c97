"""The CTC loss, and torch's gradient for it.

An alignment walks through a target's labels, with a blank before, between and after them. These are its places. torch's
forward kernel gives the log of the chance of reaching each place at each step. Its backward kernel adds atomically on
CUDA, so the chance of going on from there to the end comes from the forward kernel too, run on reversed samples.
"""

from contextlib import AbstractContextManager
from typing import NamedTuple

import torch
from torch import Tensor

from gradwire_protos.ops.common import require
from gradwire_server.kernels.indices import in_range
from gradwire_server.kernels.registry import Context, kernel
from gradwire_server.kernels.usage import Sizes, Use, elements
from gradwire_server.kernels.workspaces import adding
from gradwire_server.sparse.sums import add_up
from gradwire_server.torch_types import cast

# The temporaries for each label of the padded targets, and for each sample.
_LABEL_BYTES = 48
_SAMPLE_BYTES = 160


class _Lengths(NamedTuple):
    inputs: list[int]
    targets: list[int]


def _read_lengths(log_probs: Tensor, targets: Tensor, *given: Tensor) -> _Lengths:
    """torch's kernels take them from the host, so even a GPU has to wait for them."""
    lengths = _Lengths(*torch.stack([x.long() for x in given]).tolist())
    for name, listed, most in zip(("an input", "a target"), lengths, (len(log_probs), targets.shape[-1]), strict=True):
        for length in (min(listed), max(listed)):
            require(0 <= length <= most, f"{name} length is {length}; expected 0 to {most}")
    total = sum(lengths.targets)
    require(
        targets.ndim == 2 or total == len(targets), f"the target lengths add up to {total}; expected {len(targets)}"
    )
    return lengths


def _holding_lattices(context: Context, lengths: _Lengths, count: int, more: int = 0) -> AbstractContextManager[None]:
    """A lattice has a value for each sample, step and place, so only the lengths show its size."""
    (steps, batch, _), longest = context.operands[0].shape, max(lengths.targets)
    lattice = context.dtype.itemsize * batch * steps * (2 * longest + 1)
    return context.budget.holding(count * lattice + _LABEL_BYTES * batch * longest + more)


def _labels(context: Context, targets: Tensor, target_lengths: Tensor, longest: int) -> Tensor:
    """A row for each sample, with 0 for whatever it was padded with. torch's kernels read out of range unchecked."""
    if not longest:
        return targets.new_zeros((len(target_lengths), 1), dtype=torch.int64)
    columns, lengths = torch.arange(longest, device=context.device), target_lengths.long()[:, None]
    if targets.ndim == 1:
        targets = targets[(lengths.cumsum(0) - lengths + columns).clamp_(max=len(targets) - 1)]
    return in_range(context, targets[:, :longest].masked_fill(columns >= lengths, 0), context.operands[0].shape[2])


def _reaching(log_probs: Tensor, labels: Tensor, lengths: _Lengths, blank: int) -> tuple[Tensor, Tensor]:
    """The losses, and a lattice of (batch, steps, places). It holds anything beyond a sample's own lengths."""
    losses, lattice = torch.ops.aten._ctc_loss.default(log_probs, labels, *lengths, blank)
    return losses, lattice


def _positions(x: Tensor, dim: int) -> Tensor:
    """Along `dim`, in a shape that broadcasts to `x`."""
    return torch.arange(x.shape[dim], device=x.device).view(-1, *[1] * (x.ndim - dim - 1))


def _reversed(x: Tensor, lengths: Tensor, dim: int) -> Tensor:
    """The first `lengths` values along `dim` in reverse, and then the very first again. The lengths broadcast."""
    return x.gather(dim, (lengths - 1 - _positions(x, dim)).clamp_(min=0).expand_as(x))


def _use(copies: int, sizes: Sizes) -> Use:
    steps, batch, _ = sizes.x.shape
    return Use(copies * (sizes.of(sizes.x) + 16 * steps * batch) + _SAMPLE_BYTES * batch)


@kernel("ctc_loss", promotes=False, usage=lambda sizes: _use(0, sizes), claims_for_results=True)
def ctc_loss(
    context: Context, log_probs: Tensor, targets: Tensor, input_lengths: Tensor, target_lengths: Tensor, *, blank: int
) -> Tensor:
    lengths = _read_lengths(log_probs, targets, input_lengths, target_lengths)
    with _holding_lattices(context, lengths, 1):
        labels = _labels(context, targets, target_lengths, max(lengths.targets))
        return _reaching(cast(log_probs.detach(), context.dtype), labels, lengths, blank)[0]


def _visits(
    log_probs: Tensor, labels: Tensor, lengths: _Lengths, steps: Tensor, counts: Tensor, blank: int
) -> tuple[Tensor, Tensor]:
    """The losses, and the chance that an alignment is at each place at each step, as (batch, steps, places).

    `steps` and `counts` are the lengths on the device, as columns.
    """
    places = 2 * counts[:, None] + 1
    _, leaving = _reaching(_reversed(log_probs, steps, 0), _reversed(labels, counts, 1), lengths, blank)
    leaving = _reversed(leaving, steps[:, None], 1)
    leaving = _reversed(leaving, places, 2)
    losses, lattice = _reaching(log_probs, labels, lengths, blank)
    lattice.add_(losses[:, None, None]).add_(leaving)
    del leaving
    classes = labels.new_full((len(labels), 1, lattice.shape[2]), blank)
    classes[:, 0, 1::2] = labels[:, : lattice.shape[2] // 2]
    # Both ways have counted the step itself. If its chance is 0, the sum is already minus infinity.
    lattice.sub_(log_probs.transpose(0, 1).gather(2, classes.expand_as(lattice)).nan_to_num_(torch.nan, torch.inf, 0))
    for dim, length in ((1, steps[:, None]), (2, places)):
        lattice.masked_fill_(_positions(lattice, dim) >= length, -torch.inf)
    return losses, lattice.exp_()


@kernel("ctc_loss_backward", promotes=False, usage=lambda sizes: _use(1, sizes), claims_for_results=True)
def ctc_loss_backward(
    context: Context,
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor,
    target_lengths: Tensor,
    cotangent: Tensor,
    *,
    blank: int,
    zero_infinity: bool,
) -> Tensor:
    lengths = _read_lengths(log_probs, targets, input_lengths, target_lengths)
    (length, batch, classes), longest = log_probs.shape, max(lengths.targets)
    summing = adding(context.result.dtype, batch * longest, length * batch * longest, elements(context.result))
    with _holding_lattices(context, lengths, 2, summing):
        log_probs, steps = cast(log_probs.detach(), context.dtype), input_lengths.long()[:, None]
        labels = _labels(context, targets, target_lengths, longest)
        losses, visits = _visits(log_probs, labels, lengths, steps, target_lengths.long()[:, None], blank)
        is_unused, is_infinite = _positions(log_probs, 0) >= steps, losses[:, None] == torch.inf
        visits = visits.transpose(0, 1)
        slots = labels[:, :longest] + classes * _positions(labels, 0)
        by_class = add_up(visits[..., 1::2].flatten(1), slots.flatten(), batch * classes, 1).view_as(log_probs)
        by_class[..., blank] += visits[..., ::2].sum(2)
        gradient = log_probs.exp().sub_(by_class).mul_(cast(cotangent.detach(), context.dtype)[:, None])
        return gradient.masked_fill_(is_infinite, 0 if zero_infinity else torch.nan).masked_fill_(is_unused, 0)
