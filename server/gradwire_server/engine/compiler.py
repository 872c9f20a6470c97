"""Turns a plan into straight-line instructions, with every choice that needs no data made once.

An instruction is a closure. Nothing of a client's program ever becomes source code.
"""

from collections.abc import Callable, Collection, Sequence
from functools import lru_cache, partial
from typing import Any

from torch import Tensor

from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.planning import Plan, Step, nested_steps
from gradwire_protos.ir.program import Apply, Scan, Vjp
from gradwire_server import backend
from gradwire_server.engine import applying, claims, compute_costs, differentiation, reuse, scan_gradients, scans, tf32
from gradwire_server.engine.execution import Execution, Path
from gradwire_server.engine.routines import Instruction, Registers, Routine
from gradwire_server.engine.tapes import Tapes
from gradwire_server.kernels import KERNELS, has_rule
from gradwire_server.kernels.registry import lone_op
from gradwire_server.memory import costs, counted, prediction
from gradwire_server.sparse.tensor import values_of

# Asking whether the caller is still there costs as much as a few tiny ops, so it is done every few 100 us.
_COST_BETWEEN_CHECKS = 1 << 18


def compile_plan(
    plan: Plan,
    path: Path = (),
    variables: Collection[int] = (),
    derivatives: int = 0,
    *,
    graph_only: bool = False,
    is_recounted: bool = False,
) -> Routine:
    """For a plan within so many Vjps as `derivatives` says, `variables` are the inputs that autograd follows.

    `is_recounted` says that the memory of the outermost Vjp is predicted again once its sparse values are counted.
    """
    steps, followed, tapes = [], set(variables), Tapes(plan, is_outermost=not path)
    first, unchecked = len(plan.inputs), float(_COST_BETWEEN_CHECKS)
    temporaries = frozenset() if path else reuse.temporaries(plan)
    for position, (step, finished) in enumerate(zip(plan.steps, plan.finished, strict=True)):
        results, place = range(first, first + len(step.results)), (*path, position)
        tracked = [i for i, number in enumerate(step.node.inputs) if number in followed]
        if tracked and step.node.passes_gradient:
            followed.update(number for number, x in zip(results, step.results, strict=True) if x.dtype.is_inexact)
        recounts = is_recounted if path else _can_be_recounted(step)
        if step.inner is None:
            # Autograd may have saved any value of a plan that it follows.
            donated = () if derivatives else finished
            instruction = applying.compile_op(step, first, place, donated, temporaries, bool(tracked), graph_only)
        elif isinstance(step.node, Scan):
            instruction = _compile_scan(step, first, place, tracked, derivatives)
        else:
            instruction = _compile_vjp(step, first, place, tracked, derivatives, recounts)
        instruction = tapes.instead_of(instruction, position, slice(results.start, results.stop))
        if _may_waste_memory(step):
            instruction = _trimming(instruction, results)
        if not path and (allows_tf32 := _tf32_setting(step)) is not None:
            instruction = _at_precision(instruction, allows_tf32)
        if path and not recounts and step.has_uncounted_operand:
            instruction = claims.with_gradients(instruction, step, derivatives)
        elif path and recounts and not _is_by_autograd(step, bool(tracked)):
            instruction = claims.within_vjp(instruction, step, place, results, is_tracked=bool(tracked))
        elif not path and any(map(_may_claim, nested_steps(step))):
            instruction = claims.outermost(instruction, step, position, results, is_recounted=recounts)
        cost = compute_costs.of_step(step)
        if unchecked + cost >= _COST_BETWEEN_CHECKS:
            instruction, unchecked = _checking_caller(instruction), 0
        unchecked += cost
        steps.append((instruction, (*finished, *tapes.finished_by(position))))
        first = results.stop
    # A loop seldom changes what it donates, and the prediction for no donation is asked for besides.
    footprint = lru_cache(3)(partial(prediction.footprint_of, plan))
    empty_registers = (None,) * (first - len(plan.inputs) + len(tapes))
    return Routine(plan, tuple(steps), empty_registers, path, compute_costs.is_short(plan), footprint)


def _compile_scan(step: Step, first: int, path: Path, tracked: Sequence[int], derivatives: int) -> Instruction:
    node, body = step.node, step.inner
    assert isinstance(node, Scan) and body is not None
    loop = scans.Loop(step, compile_plan(body, path))
    run: Callable[[Execution, list[Any]], list[Any]] = loop.run
    if past := step.history:
        if tracked:
            raise InvalidArgument("scan: a loop that has a history cannot be differentiated")
        assert past.inner is not None
        # For an error's place, it counts as a step after those of the body.
        run = partial(loop.run_backwards, scans.Loop(past, compile_plan(past.inner, (*path, len(body.steps)))))
    elif tracked:
        # A carry that starts as a constant may come to depend on a variable.
        variables = {*tracked, *(i for i in range(node.carries) if step.operands[i].dtype.is_inexact)}
        run = scan_gradients.CheckpointedLoop(loop, compile_plan(body, path, variables, derivatives)).run
    inputs, results = node.inputs, slice(first, first + len(step.results))

    def instruction(execution: Execution, registers: Registers) -> None:
        registers[results] = run(execution, [registers[number] for number in inputs])

    return instruction


def _compile_vjp(
    step: Step, first: int, path: Path, tracked: Sequence[int], derivatives: int, is_recounted: bool
) -> Instruction:
    """If any operand is `tracked`, an enclosing Vjp will differentiate these gradients in turn."""
    node = step.node
    assert isinstance(node, Vjp) and step.inner is not None
    if has_rule(node, is_nested=bool(tracked)):
        differentiate = differentiation.by_rule(step, path)
    else:
        variables = {*node.wanted, *(position for position in tracked if position < node.program.arity)}
        graph_only = lone_op(node) is not None
        inner = compile_plan(
            step.inner, path, variables, derivatives + 1, graph_only=graph_only, is_recounted=is_recounted
        )
        differentiate = partial(differentiation.by_autograd, node, inner)
    inputs, results = node.inputs, slice(first, first + len(step.results))

    # The spec of a sparse intermediate only bounds its entries, but gives its gradient's length.
    bounded = [position for position in node.wanted if step.operands[position].is_sparse]

    def instruction(execution: Execution, registers: Registers) -> None:
        for position in bounded:
            if (found := len(values_of(registers[inputs[position]]))) != step.operands[position].nnz:
                raise InvalidArgument(
                    f"operand {position} is a sparse intermediate of {found} entries, where its gradient has room for "
                    f"{step.operands[position].nnz}; give it its values by sparse.with_values first"
                )
        registers[results] = differentiate(execution, [registers[number] for number in inputs])

    return instruction


def _checking_caller(instruction: Instruction) -> Instruction:
    def checking(execution: Execution, registers: Registers) -> None:
        execution.check()
        instruction(execution, registers)

    return checking


def _may_waste_memory(step: Step) -> bool:
    """Whether a result may turn out to be a small part of a large block, as a transform's cropped gradient is."""
    largest = max([spec.values_bytes for each in nested_steps(step) for spec in (*each.operands, *each.results)])
    return largest >= costs.LARGE_BYTES and (step.inner is not None or not costs.MemoryCosts(step).is_view)


def _trimming(instruction: Instruction, results: range) -> Instruction:
    def trimming(execution: Execution, registers: Registers) -> None:
        instruction(execution, registers)
        for number in results:
            if isinstance(result := registers[number], Tensor):
                registers[number] = scans.compact(result)

    return trimming


def _tf32_setting(step: Step) -> bool | None:
    """Whether every product in the step allows TF32, or None if it has none that could use it."""
    settings = [
        bool(each.node.params.get("tf32"))
        for each in nested_steps(step)
        if isinstance(each.node, Apply)
        and KERNELS[each.node.name].multiplies
        and each.results[0].dtype in (dtypes.FLOAT32, dtypes.COMPLEX64, dtypes.FLOAT16, dtypes.BFLOAT16)
    ]
    return all(settings) if settings and backend.active().is_cuda else None


def _at_precision(instruction: Instruction, allows_tf32: bool) -> Instruction:
    def at_precision(execution: Execution, registers: Registers) -> None:
        tf32.enter(allows_tf32)
        execution.allows_tf32 = allows_tf32
        try:
            instruction(execution, registers)
        finally:
            execution.allows_tf32 = None
            tf32.leave()

    return at_precision


def _may_claim(step: Step) -> bool:
    """Whether it may ask for memory whose size only the data shows."""
    is_sparse = any(x.is_sparse for x in (*step.operands, *step.results))
    return is_sparse or (isinstance(step.node, Apply) and KERNELS[step.node.name].claims_for_results)


def _is_by_autograd(step: Step, is_nested: bool) -> bool:
    return isinstance(step.node, Vjp) and not has_rule(step.node, is_nested=is_nested)


def _can_be_recounted(step: Step) -> bool:
    """Whether autograd differentiates it, and it has uncounted values whose steps each run just once."""
    if not _is_by_autograd(step, False):
        return False
    steps = list(nested_steps(step))
    return any(map(_has_uncounted, steps)) and not any(isinstance(each.node, Scan) for each in steps)


def _has_uncounted(step: Step) -> bool:
    return step.has_uncounted_operand or any(map(counted.is_uncounted, step.results))
