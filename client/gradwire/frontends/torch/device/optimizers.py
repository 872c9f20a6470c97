"""Runs around each step of any optimizer: keeps its state with tensors that move, and makes the step all or nothing."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary, ref

from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook
from torch.utils.weak import WeakIdKeyDictionary

from gradwire.frontends.torch.device import capturing
from gradwire.frontends.torch.device.tensor import DeviceTensor
from gradwire.graph.refs import new_write
from gradwire.local import trees
from gradwire.runtime.rollback import Transaction

_NUMBERS = frozenset(("step", "mu_product"))
# The optimizers whose state has been looked at since a parameter last moved.
_settled: WeakKeyDictionary[Optimizer, None] = WeakKeyDictionary()
_has_anything_moved = False
# For each trainable leaf that `put` has copied, that copy.
_copies = WeakIdKeyDictionary()
_steps: WeakKeyDictionary[Optimizer, "_Step"] = WeakKeyDictionary()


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
            for key in state.keys() - (() if is_all_on_device else _NUMBERS):
                state[key] = trees.map_leaves(partial(_moved, parameter.device), state[key])
            # `map_location` sends these to the device too, where each step would wait for each of them.
            for key in state.keys() & _NUMBERS if "capturable" in group and not is_all_on_device else ():
                state[key] = state[key].cpu() if isinstance(state[key], DeviceTensor) else state[key]
    _settled[optimizer] = None


class _Step:
    """What a step may change, as it was before. If any of it fails, the whole step is undone, as if it had not run."""

    def __init__(self, optimizer: Optimizer, parameters: list[DeviceTensor]) -> None:
        self.runtime = parameters[0]._runtime
        state: dict[Tensor, dict[str, Any]] = {}
        # Counts of steps stay on the CPU, and change in place.
        counts: list[tuple[Tensor, Any]] = []
        cells = [x._held._cell for x in parameters]
        for parameter in parameters:
            if (own := optimizer.state.get(parameter)) is not None:
                state[parameter] = own.copy()
                for x in own.values():
                    if isinstance(x, DeviceTensor):
                        cells.append(x._held._cell)
                    elif isinstance(x, Tensor) and not x.ndim:
                        counts.append((x, x.item()))
        self.before = {cell: cell.ref for cell in cells if cell.ref.graph is self.runtime}
        self.transaction = Transaction(ref(optimizer), partial(_restore, ref(optimizer), state, counts))
        self.runtime.writes.append(self.transaction)

    def end(self) -> None:
        writes = [(ref(cell), old.value, cell.ref.value) for cell, old in self.before.items() if cell.ref is not old]
        self.transaction.writes = list(map(new_write, writes))
        self.runtime.writes.append(self.transaction)


def _restore(known: Callable[[], Optimizer | None], state: dict[Any, Any], counts: list[tuple[Tensor, Any]]) -> None:
    if optimizer := known():
        for parameter in [x for x in optimizer.state if isinstance(x, DeviceTensor)]:
            del optimizer.state[parameter]
        optimizer.state.update({parameter: own.copy() for parameter, own in state.items()})
        for count, number in counts:
            count.fill_(number)


def _before_step(optimizer: Optimizer, args: Any, kwargs: Any) -> None:
    capturing.before_step(optimizer, args, kwargs)
    if _has_anything_moved and optimizer not in _settled:
        move_state(optimizer)
    for original in parameters_of(optimizer) if _copies else ():
        if original.grad is None and original in _copies and getattr(_copies[original](), "grad", None) is not None:
            raise RuntimeError(
                "this optimizer has a tensor that remote.put has copied, and only the copy gets gradients; "
                "make the optimizer after the put, or put the two together: remote.put((x, optimizer))"
            )
    if parameters := [x for x in parameters_of(optimizer) if isinstance(x, DeviceTensor)]:
        _steps[optimizer] = _Step(optimizer, parameters)


def _after_step(optimizer: Optimizer, args: Any, kwargs: Any) -> None:
    if step := _steps.pop(optimizer, None):
        step.end()
        # The old values must be out of reach before the step is sent, or the server would keep them.
        step.before.clear()
        step.runtime.end_step()
    capturing.after_step(optimizer)


def install() -> None:
    register_optimizer_step_pre_hook(_before_step)
    register_optimizer_step_post_hook(_after_step)
