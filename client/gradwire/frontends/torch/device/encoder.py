"""`nn.TransformerEncoder` with a padding mask, in evaluation.

On the CPU and on CUDA, torch drops the padded positions by way of a nested tensor, and gives zeros for them.
On any other device it computes them like the rest, so a mean over positions would differ. We write the zeros last.
"""

from functools import wraps
from typing import Any

import torch
from torch import Tensor
from torch.nn import TransformerEncoder

from gradwire.frontends.torch.device import autocast
from gradwire.frontends.torch.device.lowerings.table import lowers
from gradwire.frontends.torch.device.tensor import DeviceTensor

# False keeps torch off its fast path with nested tensors, which the device does not have.
lowers("_nested_tensor_from_mask_left_aligned")(lambda x, mask: False)


def _would_drop_padding(encoder: TransformerEncoder, src: Tensor) -> bool:
    first = encoder.layers[0]
    is_enabled = torch.backends.mha.get_fastpath_enabled() and getattr(encoder, "use_nested_tensor", False)
    needs_gradient = torch.is_grad_enabled() and any(x.requires_grad for x in (src, *first.parameters()))
    return is_enabled and src.ndim == 3 and not (first.training or needs_gradient or autocast.state())


def install() -> None:
    forward = TransformerEncoder.forward

    @wraps(forward)
    def padded_forward(
        self: Any, src: Tensor, mask: Any = None, src_key_padding_mask: Any = None, is_causal: Any = None
    ) -> Tensor:
        output = forward(self, src, mask, src_key_padding_mask, is_causal)
        has_padding_alone = src_key_padding_mask is not None and mask is None
        if not (isinstance(src, DeviceTensor) and has_padding_alone and _would_drop_padding(self, src)):
            return output
        is_dropped = src_key_padding_mask != 0
        if getattr(self, "mask_check", True):
            is_dropped = is_dropped & (is_dropped[:, 1:] >= is_dropped[:, :-1]).all()
        zeros = torch.zeros_like(output)
        return torch.where(is_dropped.unsqueeze(-1), zeros if self.norm is None else self.norm(zeros), output)

    TransformerEncoder.forward = padded_forward  # type: ignore[method-assign]
