"""Records Adam's update as one block. On a small model, its eight ops on lists would be a third of the client's time.

Only three of its numbers change from step to step. They are worked out here as torch does it, and a recipe is learnt
only from a run of torch's own code in which just those numbers came up.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gradwire.frontends.torch.device import patches, private, repeating
from gradwire.frontends.torch.device.tensor import DeviceTensor
from gradwire.graph.refs import Cell, Ref
from gradwire.graph.repeats import Rebuild
from gradwire.graph.watching import current_watcher

# torch counts the steps in float32.
_MOST_STEPS = 1 << 23
_ONE = torch.tensor(1.0, device="cpu")


def _numbers(steps: Sequence[Tensor], lr: Any, options: dict[str, Any]) -> list[float] | None:
    first, second, decay = options["beta1"], options["beta2"], options["weight_decay"]
    if options["capturable"] or options["differentiable"] or not all(step.is_cpu for step in steps):
        return None
    counts = set(map(Tensor.item, steps))
    if len(counts) > 1 or not all(type(x) in (int, float) for x in (lr, first, second, decay)):
        return None
    count = counts.pop() + 1
    numbers = [lr / (1 - first**count) * -1, (1 - second**count) ** 0.5]
    numbers += [1 - lr * decay] * bool(decay and options["decoupled_weight_decay"])
    return numbers if count < _MOST_STEPS and all(map(repeating.is_ordinary, numbers)) else None


def _update(update: Callable[..., None], *lists: Any, lr: Any, **options: Any) -> None:
    *state, steps = lists
    run = partial(update, *lists, lr=lr, **options)
    is_ours = state[0] and type(state[0][0]) is DeviceTensor
    numbers = _numbers(steps, lr, options) if is_ours and not current_watcher.get() else None
    key: list[Hashable] = [update, len(state[0]), *options]
    tensors: list[DeviceTensor] = []
    cells: list[Cell] = []
    given = [*[x for each in state for x in each], *options.values()]
    if numbers is None or not repeating.gather(given, key, tensors, cells):
        return run()
    runtime: Any = cells[0].ref.graph
    runtime.repeats.call(tuple(key), [tensors, steps], cells, run, (), {}, partial(_describe, len(steps)), numbers)


def _describe(count: int, result: None, given: Sequence[Any]) -> tuple[list[Ref], Rebuild]:
    def finish(given: Sequence[Any], refs: Sequence[Ref]) -> None:
        tensors, steps = given
        private.add_to_each(steps, _ONE, alpha=1.0)
        torch.autograd.graph.increment_version(tensors[:count] + tensors[2 * count :])

    return [], finish


def install() -> None:
    patches.around_adam(lambda update: partial(_update, update))
