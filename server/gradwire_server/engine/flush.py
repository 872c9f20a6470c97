"""Runs a program whose outputs stay on the server, and in which an error in the data fails only what depends on it."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradwire_protos.errors import Error
from gradwire_protos.ir.planning import Plan
from gradwire_protos.ir.spec import row_major
from gradwire_server.engine import executor, reuse
from gradwire_server.engine.routines import Routine
from gradwire_server.kernels.registry import Budget
from gradwire_server.memory.prediction import Footprint
from gradwire_server.sparse.tensor import Value, map_values


class FlushOutputs(NamedTuple):
    # None for those that failed.
    outputs: list[Value | None]
    # Each error that no earlier one caused, with the positions of the outputs that it fails.
    failures: list[tuple[Error, list[int]]]


def run(
    routine: Routine,
    inputs: list[Any],
    kept: Iterable[int],
    budget: Budget,
    device: torch.device,
    admitted: Footprint,
) -> FlushOutputs:
    """`kept` are the positions of the outputs that will be stored, and `admitted` is the call's prediction."""
    errors: list[Error] = []
    outputs = executor.execute(routine, inputs, budget, device, errors, admitted)
    # The list has grown to hold every value, and must not keep an output alive beside its copy.
    inputs.clear()
    failures = _trace_failures(routine.plan, errors) if errors else []
    for _, failed in failures:
        for position in failed:
            outputs[position] = None
    for position in kept:
        if type(output := outputs[position]) is Tensor:
            outputs[position] = _as_if_uploaded(output)
        elif output is not None:
            outputs[position] = map_values(output, _as_if_uploaded)
    return FlushOutputs(outputs, failures)


def _as_if_uploaded(tensor: Tensor) -> Tensor:
    """Kernels round differently on other strides, and a replay from a checkpoint must give the same bits."""
    if not reuse.owns_its_memory(tensor):
        if tensor.is_contiguous() and reuse.fills_its_block(tensor):
            # Only dims of length 1 have other strides.
            return tensor.as_strided(tensor.shape, row_major(tensor.shape)).detach()
        return torch.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device).copy_(tensor)
    # A view holds on to its base, which would rule out reusing their memory later.
    return tensor if tensor._base is None else tensor.detach()


def _trace_failures(plan: Plan, errors: list[Error]) -> list[tuple[Error, list[int]]]:
    """On a GPU, steps go on after a bad index, so later errors may be mere consequences of it."""
    error_at = {error.node_path[0]: error for error in reversed(errors)}
    failed_outputs: dict[int, list[int]] = {}
    # For each value, the first step whose failure it depends on.
    causes: list[int | None] = [None] * len(plan.inputs)
    for position, step in enumerate(plan.steps):
        cause = min((found for number in step.node.inputs if (found := causes[number]) is not None), default=None)
        if cause is None and position in error_at:
            cause, failed_outputs[position] = position, []
        causes += [cause] * len(step.results)
    for position, number in enumerate(plan.program.outputs):
        if (cause := causes[number]) is not None:
            failed_outputs[cause].append(position)
    return [(error_at[position], failed) for position, failed in failed_outputs.items()]
