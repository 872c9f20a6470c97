"""The CTC loss. Its lengths are operands on the server, so they can change while the program stays the same."""

from typing import Any

import torch
from torch import Tensor

from gradwire.frontends.torch.device.lowerings.table import Ints, composite, lowers
from gradwire.frontends.torch.device.recording import run

# It adds a batch where there is none, and reduces the losses of `_ctc_loss`.
_composite = composite("ctc_loss.Tensor")


def _as_tensor(lengths: Tensor | Ints, device: torch.device) -> Tensor:
    given = lengths if isinstance(lengths, Tensor) else torch.tensor(lengths, dtype=torch.int64, device="cpu")
    if given.is_floating_point() or given.is_complex() or given.dtype is torch.bool:
        raise RuntimeError(f"ctc_loss: the lengths are {given.dtype}; expected integers")
    return given.flatten().to(device, torch.int64)


@lowers("ctc_loss.IntList", "ctc_loss.Tensor", above_autograd=True)
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Ints,
    target_lengths: Tensor | Ints,
    blank: int = 0,
    reduction: int = 1,
    zero_infinity: bool = False,
) -> Any:
    lengths = [_as_tensor(each, log_probs.device) for each in (input_lengths, target_lengths)]
    return _composite(log_probs, targets.to(log_probs.device), *lengths, blank, reduction, zero_infinity)


@lowers("_ctc_loss.Tensor")
def losses(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor,
    target_lengths: Tensor,
    blank: int = 0,
    zero_infinity: bool = False,
) -> tuple[Tensor, Tensor]:
    """The second result is only for backward. The lengths decide its shape, so backward finds it again instead."""
    return run("ctc_loss", log_probs, targets, input_lengths, target_lengths, blank=blank), log_probs.new_empty(0)


@lowers("_ctc_loss_backward.Tensor")
def losses_backward(
    cotangent: Tensor,
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor,
    target_lengths: Tensor,
    losses: Tensor,
    lattice: Tensor,
    blank: int,
    zero_infinity: bool = False,
) -> Tensor:
    operands = log_probs, targets, input_lengths, target_lengths, cotangent
    return run("ctc_loss_backward", *operands, blank=blank, zero_infinity=zero_infinity)
