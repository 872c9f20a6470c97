"""The two ops of `torch.amp.GradScaler`."""

from collections.abc import Sequence

import torch
from torch import Tensor

from gradwire.frontends.torch.device.lowerings.table import lowers


@lowers("_amp_foreach_non_finite_check_and_unscale_")
def unscale(gradients: Sequence[Tensor], found_inf: Tensor, inverse_scale: Tensor) -> None:
    # The largest magnitude is finite only if all are, and takes one op for the whole list.
    if filled := [x for x in gradients if x.numel()]:
        largest = torch.stack(torch.ops.aten._foreach_norm(filled, torch.inf))
        found_inf.masked_fill_(~largest.isfinite().all(), 1)
        torch.ops.aten._foreach_mul_(filled, inverse_scale.reshape(()))


@lowers("_amp_update_scale_")
def update_scale(
    scale: Tensor, good_steps: Tensor, found_inf: Tensor, growth: float, backoff: float, interval: int
) -> Tensor:
    has_overflowed, is_due = found_inf.reshape(()) != 0, good_steps + 1 == interval
    grown, shrunk = ((scale.double() * factor).float() for factor in (growth, backoff))
    scale.copy_(torch.where(has_overflowed, shrunk, torch.where(is_due & grown.isfinite(), grown, scale)))
    good_steps.copy_(torch.where(has_overflowed | is_due, 0, good_steps + 1))
    return scale
