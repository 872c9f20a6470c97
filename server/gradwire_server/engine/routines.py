"""A plan turned into instructions, with every choice that needs no data made once."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch

from gradwire_protos.ir.planning import Plan, Step
from gradwire_protos.ir.program import Apply
from gradwire_protos.ir.spec import Spec
from gradwire_server.engine import effort, reuse
from gradwire_server.kernels import KERNELS
from gradwire_server.memory import costs
from gradwire_server.sparse.tensor import Sparse, Value, map_values, values_of
from gradwire_server.torch_types import TORCH, cast, working_type

# Asking whether the caller is still there costs as much as a tiny op, so a run of those shares one check.
_EFFORT_BETWEEN_CHECKS = 1 << 15


class Instruction(NamedTuple):
    step: Step
    # The numbers of the values that it reads, of its first result, and of those that nothing needs afterwards.
    inputs: tuple[int, ...]
    first_result: int
    finished: tuple[int, ...]
    checks_caller: bool
    # Whether the data decides how much memory it takes.
    is_uncounted: bool
    # Whether a result may turn out to be a small part of a large block, which it must not keep alive.
    is_trimmed: bool
    # For a Vjp, what it differentiates. The other fields are for an op.
    inner: "Routine | None" = None
    forward: Any = None
    params: dict[str, Any] = {}  # noqa: RUF012
    # The operands that are not yet as the kernel takes them, by position.
    conversions: tuple[tuple[int, Callable[[Value], Value]], ...] = ()
    # The type of a sole dense result.
    dtype: torch.dtype | None = None
    # The values whose memory the result may take over.
    reusable: tuple[int, ...] = ()


class Routine(NamedTuple):
    plan: Plan
    instructions: tuple[Instruction, ...]
    # One None for each value that the instructions make.
    blanks: tuple[None, ...]
    is_short: bool


def coalesced(value: Value) -> Value:
    return value.coalesced() if isinstance(value, Sparse) else value


def cast_value(value: Value, dtype: torch.dtype) -> Value:
    return value if values_of(value).dtype == dtype else map_values(value, partial(cast, dtype=dtype))


def routine_of(plan: Plan, *, is_differentiated: bool = False) -> Routine:
    instructions = []
    made, unchecked = len(plan.inputs), float(_EFFORT_BETWEEN_CHECKS)
    for step, finished in zip(plan.steps, plan.finished, strict=True):
        cost = effort.of_step(step)
        checks = unchecked + cost >= _EFFORT_BETWEEN_CHECKS
        unchecked = cost + (0 if checks else unchecked)
        is_uncounted = step.has_uncounted_operand or any(x.is_sparse and x.nnz is None for x in step.results)
        common = (step, step.node.inputs, made, tuple(finished), checks, is_uncounted, _is_trimmed(step))
        if step.inner is not None:
            instructions.append(Instruction(*common, routine_of(step.inner, is_differentiated=True)))
        else:
            reusable = () if is_differentiated else reuse.candidates(step, finished)
            instructions.append(Instruction(*common, None, *_call_of(step), reusable))
        made += len(step.results)
    return Routine(plan, tuple(instructions), (None,) * (made - len(plan.inputs)), effort.is_short(plan))


def _is_trimmed(step: Step) -> bool:
    # A transform's gradient is cropped from the longer signal.
    inner = step.inner.steps if step.inner else ()
    specs = [spec for each in (step, *inner) for spec in (*each.operands, *each.results)]
    is_large = max([spec.values_bytes for spec in specs]) >= costs.LARGE_BYTES
    return is_large and (step.inner is not None or not costs.Costs(step).is_view)


def _call_of(step: Step) -> tuple[Any, dict[str, Any], tuple[Any, ...], torch.dtype | None]:
    assert isinstance(step.node, Apply)
    kernel, result = KERNELS[step.node.name], step.results[0]
    promoted = working_type(TORCH[result.dtype]) if kernel.promotes else None
    conversions = [(i, convert) for i, spec in enumerate(step.operands) for convert in _conversions(spec, promoted)]
    dtype = TORCH[result.dtype] if len(step.results) == 1 and not result.is_sparse else None
    return kernel.forward, dict(step.node.params), tuple(conversions), dtype


def _conversions(operand: Spec, promoted: torch.dtype | None) -> list[Callable[[Any], Value]]:
    conversions: list[Callable[[Any], Value]] = [coalesced] if operand.is_sparse else []
    dtype = TORCH[operand.dtype]
    # An op such as abs takes a complex operand to a real result.
    if promoted is not None and dtype != promoted and (promoted.is_complex or not dtype.is_complex):
        conversions.append(partial(cast_value if operand.is_sparse else cast, dtype=promoted))
    return conversions
