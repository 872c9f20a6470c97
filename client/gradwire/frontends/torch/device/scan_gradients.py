"""The gradients of one iteration of a `scan`, by torch's autograd, without running the graph outside the body."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor

# Autograd's node, and which of its inputs.
Edge = tuple[Any, int]


class IterationGraph:
    """The nodes between the `outputs` of an iteration and the tensors from outside it that require grad.

    The walk finds those that are leaves, and `known` has the others. `is_own` tells the leaves that the body made.
    """

    def __init__(self, outputs: Sequence[Tensor], known: Iterable[Tensor], is_own: Callable[[Tensor], bool]) -> None:
        outside: dict[Edge, Tensor] = {(x.grad_fn, x.output_nr): x for x in known if x.grad_fn}
        found: dict[Edge, int] = {}
        # For each node that gives a gradient to the outside: which of its results, and to which of `trainable`.
        self._exits: dict[Any, dict[int, int]] = {}
        self.trainable: list[Tensor] = []
        pending = list(dict.fromkeys(x.grad_fn for x in outputs if x.grad_fn))
        seen = set(pending)
        while pending:
            node = pending.pop()
            for position, edge in enumerate(node.next_functions):
                earlier: Any = edge[0]
                leaf = getattr(earlier, "variable", None)
                if (x := outside.get(edge, leaf)) is not None and not is_own(x):
                    if found.setdefault(edge, len(self.trainable)) == len(self.trainable):
                        self.trainable.append(x)
                    self._exits.setdefault(node, {})[position] = found[edge]
                elif earlier is not None and earlier not in seen:
                    seen.add(earlier)
                    pending.append(earlier)

    def pull_back(
        self, pairs: Sequence[tuple[Tensor, Tensor]], leaves: Sequence[Tensor], wanted: Sequence[int]
    ) -> tuple[list[Tensor | None], dict[int, list[Tensor]]]:
        """The gradients of the iteration's own `leaves`, and the terms of those of the `wanted` among `trainable`.

        One tensor from outside may depend on another, so a gradient is taken away as it leaves the iteration.
        """
        terms: dict[int, list[Tensor]] = {}
        inputs = [*leaves, *(self.trainable[position] for position in wanted)]
        if not (pairs and inputs):
            return [None] * len(leaves), terms

        def take(exits: dict[int, int], gradients: Sequence[Tensor | None], given: object) -> Any:
            for position, target in exits.items():
                if target in wanted and (gradient := gradients[position]) is not None:
                    terms.setdefault(target, []).append(gradient)
            return tuple([None if position in exits else x for position, x in enumerate(gradients)])

        with ExitStack() as stack:
            for node, exits in self._exits.items():
                stack.enter_context(node.register_hook(partial(take, exits)))
            for x in self.trainable:
                # Its hooks are for the gradient of the whole loop.
                if hooks := x._backward_hooks:
                    stack.callback(hooks.update, hooks.copy())
                    hooks.clear()
            outputs, cotangents = zip(*pairs, strict=True)
            found = torch.autograd.grad(outputs, inputs, cotangents, retain_graph=True, allow_unused=True)
        return list(found[: len(leaves)]), terms
