"""The steps of optimizers with `fused=True`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gradwire.frontends.torch.device.lowerings.foreach import Tensors, chunks, in_memory_order, write
from gradwire.frontends.torch.device.lowerings.table import lowers
from gradwire.frontends.torch.device.recording import record, runtime_among

aten = torch.ops.aten


def _fused(step: Callable[..., None], changing: Sequence[int]) -> Callable[..., None]:
    """`changing` are the positions of the lists that the step writes. The second list is the gradients."""

    def fused(*lists: Tensors, lr: Any, grad_scale: Any = None, found_inf: Any = None, **settings: Any) -> None:
        if not lists[0]:
            return
        # GradScaler leaves it to a fused step to unscale the gradients, and to change nothing if one is not finite.
        written = [x for position in changing for x in lists[position]]
        before = [] if found_inf is None else [x.clone() for x in written]
        if grad_scale is not None:
            aten._foreach_div_(list(lists[1]), grad_scale)
        step(*map(list, lists), lr=lr.item() if isinstance(lr, Tensor) and lr.is_cpu else lr, **settings)
        for x, old in zip(written, before, strict=False):
            x.copy_(torch.where(found_inf.reshape(()) != 0, old, x))

    return fused


def _adam(
    is_decoupled: bool,
    parameters: Tensors,
    gradients: Tensors,
    first: Tensors,
    second: Tensors,
    largest: Tensors,
    steps: Tensors,
    *,
    amsgrad: bool,
    maximize: bool,
    **numbers: Any,
) -> None:
    state = [parameters, first, second, *[largest] * amsgrad]
    rows = in_memory_order([*state, gradients])
    if rows is None:
        raise RuntimeError(
            "fused Adam takes dense parameters, gradients and moments, of one floating type and alike in shape"
        )
    rate = numbers["lr"].float().reshape(()) if isinstance(numbers["lr"], Tensor) else numbers["lr"]
    settings = [rate, *(numbers[name] for name in ("beta1", "beta2", "weight_decay", "eps"))]
    for chunk in chunks(len(parameters)):
        operands = [x for row in (*rows, steps) for x in row[chunk]]
        attributes = {
            "count": len(steps[chunk]),
            "amsgrad": amsgrad,
            "maximize": maximize,
            "is_decoupled": is_decoupled,
        }
        results = record(runtime_among(parameters), "fused_adam", [*operands, *settings], attributes)
        for written in zip([x for row in state for x in row[chunk]], operands, results, strict=False):
            write(*written)


def _descent_direction(parameters: list[Tensor], gradients: Any, weight_decay: float, maximize: bool) -> Any:
    gradients = aten._foreach_neg(gradients) if maximize else gradients
    return aten._foreach_add(gradients, parameters, alpha=weight_decay) if weight_decay else gradients


def _descend(parameters: list[Tensor], directions: Any, lr: Any) -> None:
    if isinstance(lr, Tensor):
        aten._foreach_sub_(parameters, aten._foreach_mul(directions, lr.reshape(())))
    else:
        aten._foreach_add_(parameters, directions, alpha=-lr)


def _sgd(
    parameters: list[Tensor],
    gradients: list[Tensor],
    buffers: list[Tensor],
    *,
    weight_decay: float,
    momentum: float,
    lr: Any,
    dampening: float,
    nesterov: bool,
    maximize: bool,
    is_first_step: bool,
) -> None:
    directions = _descent_direction(parameters, gradients, weight_decay, maximize)
    if buffers:
        if is_first_step:
            aten._foreach_copy_(buffers, directions)
        else:
            aten._foreach_mul_(buffers, momentum)
            aten._foreach_add_(buffers, directions, alpha=1 - dampening)
        directions = aten._foreach_add(directions, buffers, alpha=momentum) if nesterov else buffers
    _descend(parameters, directions, lr)


def _adagrad(
    parameters: list[Tensor],
    gradients: list[Tensor],
    sums: list[Tensor],
    steps: list[Tensor],
    *,
    lr: Any,
    lr_decay: float,
    weight_decay: float,
    eps: float,
    maximize: bool,
) -> None:
    directions = _descent_direction(parameters, gradients, weight_decay, maximize)
    aten._foreach_addcmul_(sums, directions, directions)
    divisors = aten._foreach_add(aten._foreach_sqrt(sums), eps)
    if lr_decay:
        divisors = [x * (1 + (step - 1) * lr_decay) for x, step in zip(divisors, steps, strict=True)]
    _descend(parameters, aten._foreach_div(directions, divisors), lr)


for _name, _lowering in {
    "adam": _fused(partial(_adam, False), (0, 2, 3, 4)),
    "adamw": _fused(partial(_adam, True), (0, 2, 3, 4)),
    "sgd": _fused(_sgd, (0, 2)),
    "adagrad": _fused(_adagrad, (0, 2)),
}.items():
    lowers(f"_fused_{_name}_", f"_fused_{_name}_.tensor_lr")(_lowering)
