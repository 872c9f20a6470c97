"""torch's fused attention for the CPU, which has no dropout and no gradient for a bias."""

from typing import Any

import torch
from torch import Tensor

from gradwire_server.backend import Attention, AttentionForm


def _operands(task: Attention) -> list[Tensor]:
    # The kernel takes the features to lie side by side, and does not check.
    return [x if x.stride(3) == 1 else x.contiguous() for x in task[:3]]


def _options(task: Attention) -> dict[str, Any]:
    return {"dropout_p": 0.0, "is_causal": task.is_causal, "attn_mask": task.bias, "scale": task.scale}


class FlashAttention:
    def suits(self, form: AttentionForm, *, for_bias: bool = False) -> bool:
        return form.features == form.value_features and not (form.has_dropout or for_bias)

    serves = suits

    def forward(self, task: Attention) -> tuple[Tensor, Tensor]:
        result, logsumexp = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
            *_operands(task), **_options(task)
        )
        return result, logsumexp

    def backward(
        self, task: Attention, result: Tensor, logsumexp: Tensor, cotangent: Tensor, for_bias: bool
    ) -> tuple[Tensor | None, ...]:
        kernel = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward
        result = result if result.stride(3) == 1 else result.contiguous()
        return tuple(kernel(cotangent, *_operands(task), result, logsumexp, **_options(task)))

    def dropout_mask(self, task: Attention) -> Tensor:
        raise NotImplementedError("it does not suit attention with dropout")
