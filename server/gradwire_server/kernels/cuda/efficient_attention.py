"""torch's memory-efficient attention for CUDA.

Its backward pass can be told not to split the keys among blocks, and then adds in a fixed order. That of torch's
flash attention adds atomically, unless a flag of the whole process says otherwise.
"""

import threading
from contextlib import nullcontext
from math import gcd
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from gradwire_server.backend import Attention
from gradwire_server.kernels.plain import attention

# It loads this many bytes at once, from addresses that must be multiples of that.
ALIGNMENT = 16
# Rows of the logsumexp are padded to a multiple of this length.
_ROWS_AT_ONCE = 32
# Dropout draws from the device's default generator, which nothing else on the server uses.
_generator_lock = threading.Lock()


def _aligned(x: Tensor) -> Tensor:
    unit, length = ALIGNMENT // x.element_size(), x.shape[3]
    if x.stride(3) == 1 and not any(step % unit for step in (*x.stride()[:3], int(x.storage_offset()))):
        return x
    return x.new_empty(*x.shape[:3], length + -length % unit)[..., :length].copy_(x)


def _operands(task: Attention) -> list[Tensor | None]:
    """The kernel takes the heads after the positions."""
    operands: list[Tensor | None] = [_aligned(x).transpose(1, 2) for x in task[:3]]
    if task.bias is None:
        return [*operands, None]
    keys = task.key.shape[2]
    return [*operands, _aligned(task.bias.expand(-1, -1, -1, keys)).expand(*task.query.shape[:3], keys)]


def forward(task: Attention) -> tuple[Tensor, Tensor]:
    operands = _operands(task)
    with _generator_lock if task.dropout else nullcontext():
        if task.dropout:
            torch.cuda.default_generators[task.query.device.index].manual_seed(task.seed)
        result, logsumexp, *_ = torch.ops.aten._efficient_attention_forward(
            *operands, None, None, None, None, task.dropout, int(task.is_causal), True, scale=task.scale
        )
    return result.transpose(1, 2), logsumexp[..., : task.query.shape[2]]


def backward(
    task: Attention, result: Tensor, logsumexp: Tensor, cotangent: Tensor, for_bias: bool
) -> tuple[Tensor | None, ...]:
    queries, keys = task.query.shape[2], task.key.shape[2]
    if spare := -queries % _ROWS_AT_ONCE:
        logsumexp = functional.pad(logsumexp, (0, spare), value=torch.inf)
    # It reads these three as `forward` laid them out, and does not look at their strides.
    cotangent, result = (_aligned(x.transpose(1, 2).contiguous()) for x in (cotangent, result))
    logsumexp = logsumexp.contiguous()
    *gradients, of_bias = torch.ops.aten._efficient_attention_backward(
        *(cotangent, *_operands(task), result, None, None, queries, keys, logsumexp),
        *(task.dropout, torch.tensor(task.seed), torch.tensor(0), int(task.is_causal), for_bias),
        scale=task.scale,
        num_splits_key=1,
    )
    return *(gradient.transpose(1, 2) for gradient in gradients), of_bias


def dropout_mask(task: Attention) -> Tensor:
    draws = task.query.new_empty((*task.query.shape[:3], task.key.shape[2]), dtype=torch.float32)
    # A draw follows from its flat position. The kernel puts a thread on each query, which a block has too few for.
    in_blocks = draws.view(-1, 1, gcd(draws.shape[:3].numel(), 256), draws.shape[3])
    torch.ops.aten._fill_mem_eff_dropout_mask_(in_blocks, task.dropout, task.seed, 0)
    return draws > task.dropout


class AttentionVariant(NamedTuple):
    dtype: torch.dtype
    features: int
    value_features: int
    has_bias: bool
    has_dropout: bool


FIRST = AttentionVariant(torch.float16, 64, 64, False, False)


def variant_of(task: Attention, cotangent: Tensor) -> AttentionVariant:
    return AttentionVariant(
        task.query.dtype, task.key.shape[3], task.value.shape[3], task.bias is not None, task.dropout > 0
    )


def run(task: Attention, cotangent: Tensor) -> list[Tensor]:
    result, logsumexp = forward(task)
    gradients = backward(task, result, logsumexp, cotangent, task.bias is not None)
    return [result, *(gradient for gradient in gradients if gradient is not None)]


def run_plain(task: Attention, cotangent: Tensor) -> list[Tensor]:
    kept = dropout_mask(task) if task.dropout else None
    return [attention.forward(task, kept)[0], *attention.backward(task, cotangent, task.bias is not None, kept)]


def trials(variant: AttentionVariant, device: torch.device) -> list[tuple[Attention, Tensor]]:
    random = torch.Generator().manual_seed(0)

    def normal(*shape: int) -> Tensor:
        return torch.randn(2, 3, *shape, generator=random).to(device, variant.dtype)

    found = []
    for queries, keys, is_causal in ((70, 148, False), (132, 132, True)):
        bias = normal(queries, keys) if variant.has_bias else None
        if bias is not None:
            bias[0, 1, 5] = bias[1, :, :, 9] = -torch.inf
        operands = (
            normal(queries, variant.features),
            normal(keys, variant.features),
            normal(keys, variant.value_features),
        )
        task = Attention(*operands, bias, is_causal, variant.features**-0.5, 0.3 * variant.has_dropout, 7)
        found.append((task, normal(queries, variant.value_features)))
    return found


def agree(found: list[Tensor], expected: list[Tensor]) -> bool:
    # The plain version's products may run in TF32, because another call allows it.
    tolerance = max(8 * torch.finfo(found[0].dtype).eps, 0.01)
    return all(bool((x - y).abs().max() <= tolerance * y.abs().max()) for x, y in zip(found, expected, strict=True))
