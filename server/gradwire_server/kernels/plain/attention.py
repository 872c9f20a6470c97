"""Attention from matrix products, a block of queries at a time, so that its memory is linear in the length."""

from collections.abc import Iterator

import torch
from torch import Tensor

from gradwire_server import backend
from gradwire_server.backend import Attention
from gradwire_server.torch_types import workable

# A range of the batch, all heads, and a range of the queries.
Block = tuple[slice, slice, slice]


def block_scores() -> int:
    """The scores of one block, unless one query's are more. A GPU needs few launches, and a CPU has small caches."""
    return 1 << (25 if backend.active().is_cuda else 21)


def _blocks(task: Attention, kept: Tensor | None) -> Iterator[tuple[Block, Tensor | None]]:
    """Each with the weights that dropout keeps: its part of `kept`, or else drawn from the task's seed."""
    (batch, heads, length, _), keys = task.query.shape, task.key.shape[2]
    rows = max(block_scores() // (heads * keys), 1)
    samples = max(rows // length, 1)
    random = torch.Generator(task.query.device).manual_seed(task.seed) if task.dropout else None
    for sample in range(0, batch, samples):
        for row in range(0, length, rows):
            task.check()
            block = slice(sample, sample + samples), slice(None), slice(row, row + rows)
            if random and kept is None:
                mask = task.query.new_empty((*task.query[block].shape[:3], keys))
                yield block, mask.bernoulli_(1 - task.dropout, generator=random)
            else:
                yield block, None if kept is None else kept[block]


def _parts(operands: list[Tensor], block: Block) -> list[Tensor]:
    """Of the query, the key, the value and any bias, or of their gradients."""
    query, key, value, *biases = operands
    of_bias = [
        x[tuple(part if n > 1 else slice(None) for part, n in zip(block, x.shape, strict=False))] for x in biases
    ]
    return [query[block], key[block[0]], value[block[0]], *of_bias]


def _widened(task: Attention) -> tuple[Attention, list[Tensor]]:
    operands = [workable(x) for x in task[:4] if x is not None]
    return task._replace(query=operands[0]), operands


def _weights(task: Attention, block: Block, query: Tensor, key: Tensor, *biases: Tensor) -> tuple[Tensor, Tensor]:
    """The softmax of the scores, and the scores. A row that is masked out entirely has zeros."""
    scores = (query * task.scale) @ key.mT
    for bias in biases:
        scores += bias
    if task.is_causal:
        is_later = scores.new_ones(scores.shape[2:], dtype=torch.bool).triu_(block[2].start + 1)
        scores.masked_fill_(is_later, -torch.inf)
    if not biases:
        return scores.softmax(-1), scores
    is_masked = scores.detach().amax(-1, keepdim=True) == -torch.inf
    return scores.masked_fill_(is_masked, 0).softmax(-1).masked_fill(is_masked, 0), scores


def _kept_scale(task: Attention) -> float:
    return 1 / (1 - task.dropout) if task.dropout < 1 else 0


def forward(task: Attention, kept: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The result, and the logsumexp of each row of scores. Autograd can follow it, to any order."""
    task, operands = _widened(task)
    result = task.query.new_empty(*task.query.shape[:3], task.value.shape[3])
    logsumexp = task.query.new_empty(task.query.shape[:3])
    for block, mask in _blocks(task, kept):
        query, key, value, *biases = _parts(operands, block)
        weights, scores = _weights(task, block, query, key, *biases)
        largest = weights.amax(-1)
        logsumexp[block] = scores.amax(-1) - largest.masked_fill(largest == 0, 1).log()
        result[block] = weights @ value if mask is None else (weights * mask) @ value * _kept_scale(task)
    return result, logsumexp


def backward(task: Attention, cotangent: Tensor, for_bias: bool, kept: Tensor | None = None) -> list[Tensor]:
    """The gradients of the query, the key, the value, and with `for_bias` of the bias."""
    task, operands = _widened(task)
    gradients = [x.new_zeros(x.shape) for x in operands[: 3 + for_bias]]
    for block, mask in _blocks(task, kept):
        query, key, value, *biases = _parts(operands, block)
        for_query, for_key, for_value, *for_biases = _parts(gradients, block)
        weights = _weights(task, block, query, key, *biases)[0]
        arriving = workable(cotangent[block]) * _kept_scale(task)
        for_value += (weights if mask is None else weights * mask).mT @ arriving
        for_weights = arriving @ value.mT
        for_weights = for_weights if mask is None else for_weights.mul_(mask)
        for_scores = torch.ops.aten._softmax_backward_data(for_weights, weights, -1, weights.dtype)
        for_query.add_(for_scores @ key, alpha=task.scale)
        for_key.add_(for_scores.mT @ query, alpha=task.scale)
        for gradient in for_biases:
            gradient += for_scores.sum_to_size(gradient.shape)
    return gradients
