"""Keeps optimizers in step with tensors that move. It runs ahead of each step of any optimizer."""

from collections.abc import Iterator
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary, ref

from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.weak import WeakIdKeyDictionary

from gradwire.local import trees

# The optimizers whose state has been looked at since a parameter last moved.
_settled: WeakKeyDictionary[Optimizer, None] = WeakKeyDictionary()
_has_anything_moved = False
# For each trainable leaf that `put` has copied, that copy.
_copies = WeakIdKeyDictionary()


def note_move() -> None:
    global _has_anything_moved
    _has_anything_moved = True
    _settled.clear()


def note_copy(original: Tensor, copied: Tensor) -> None:
    _copies[original] = ref(copied)


def parameters_of(optimizer: Optimizer) -> Iterator[Tensor]:
    return (parameter for group in optimizer.param_groups for parameter in group["params"])


def _moved(device: Any, x: Any) -> Any:
    return x.to(device) if isinstance(x, Tensor) else x


def move_state(optimizer: Optimizer) -> None:
    """To each parameter's device. What an optimizer reads as a number stays on the CPU, unless its step is fused."""
    for group in optimizer.param_groups:
        is_all_on_device = group.get("fused") or group.get("capturable")
        for parameter in group["params"]:
            state = optimizer.state.get(parameter, {})
            for key in state.keys() - (() if is_all_on_device else {"step", "mu_product"}):
                state[key] = trees.map_leaves(partial(_moved, parameter.device), state[key])
    _settled[optimizer] = None


def _before_step(optimizer: Optimizer, args: Any, kwargs: Any) -> None:
    if _has_anything_moved and optimizer not in _settled:
        move_state(optimizer)
    for original in parameters_of(optimizer) if _copies else ():
        if original.grad is None and original in _copies and getattr(_copies[original](), "grad", None) is not None:
            raise RuntimeError(
                "this optimizer has a tensor that remote.put has copied, and only the copy gets gradients; "
                "make the optimizer after the put, or put the two together: remote.put((x, optimizer))"
            )


def install() -> None:
    register_optimizer_step_pre_hook(_before_step)
