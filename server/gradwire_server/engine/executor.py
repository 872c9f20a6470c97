"""Runs a routine's instructions in turn."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gradwire_protos.errors import Error, InvalidArgument, LimitExceeded, NotConverged
from gradwire_protos.ir.planning import Plan, Step
from gradwire_protos.ir.program import Apply, Vjp
from gradwire_server import backend
from gradwire_server.engine import differentiation, reuse
from gradwire_server.engine.routines import Instruction, Routine, cast_value, coalesced, routine_of
from gradwire_server.kernels import has_rule
from gradwire_server.kernels.expectations import Expectations
from gradwire_server.kernels.registry import Budget, Context
from gradwire_server.memory import prediction
from gradwire_server.sparse.tensor import Sparse, Value, values_of
from gradwire_server.torch_types import TORCH

# What a step raises because of the values that it was given.
_DATA_ERRORS = (InvalidArgument, NotConverged)

Path = tuple[int, ...]


def run(plan: Plan, inputs: Sequence[Value], budget: Budget) -> list[Value]:
    """For a plan that runs once, on the device of its inputs."""
    return execute(routine_of(plan), list(inputs), budget, values_of(inputs[0]).device)


def execute(
    routine: Routine, values: list[Any], budget: Budget, device: torch.device, errors: list[Error] | None = None
) -> list[Any]:
    """The routine's outputs. It takes over the list of inputs, and may overwrite those that nothing else holds.

    With `errors`, an error in the data is added there instead of being raised, and the steps that do not depend on
    it go on. The outputs that do depend on it are then meaningless.
    """
    expectations = Expectations(deferred=backend.active().defers_checks)
    try:
        outputs = _Run(budget, expectations, device).outputs_of(routine, values, (), errors=errors)
    except (*_DATA_ERRORS, LimitExceeded):
        # An earlier step may have gone on with a clamped index, which is then the real cause.
        if errors is None:
            expectations.settle()
        raise
    if errors is None:
        expectations.settle()
    else:
        errors[:0] = expectations.failures()
    return outputs


def _located(path: Path, step: Step, error: Error) -> Error:
    """The error with its op named, and its place in the program. The innermost step comes first."""
    if not error.node_path:
        if isinstance(error, InvalidArgument) and isinstance(step.node, Apply):
            error = InvalidArgument(step.node.op.explain(error, step.operands))
        error.node_path = path
    return error


class _Run:
    """One call's way through its routine and those nested in it. To kernels, this is the `Budget`."""

    def __init__(self, budget: Budget, expectations: Expectations, device: torch.device) -> None:
        self._device = device
        self.check = budget.check
        self._budget = budget
        self._expectations = expectations
        self._is_deferred = backend.active().defers_checks
        # Of the memory whose size only the data showed: what the budget has granted, and what is in use now.
        self._granted = self._claimed = 0

    def reserve(self, nbytes: int) -> None:
        if self._claimed + nbytes > self._granted:
            self._budget.reserve(self._claimed + nbytes - self._granted)
            self._granted = self._claimed + nbytes
        self._claimed += nbytes

    def outputs_of(
        self,
        routine: Routine,
        values: list[Any],
        path: Path,
        *,
        graph_only: bool = False,
        errors: list[Error] | None = None,
    ) -> list[Any]:
        values += routine.blanks
        claims: dict[int, int] = {}
        for position, instruction in enumerate(routine.instructions):
            if instruction.checks_caller:
                self.check()
            if not (errors and any(values[number] is None for number in instruction.inputs)):
                claimed = self._claimed
                try:
                    if instruction.is_uncounted and instruction.step.has_uncounted_operand:
                        self._reserve_for_counted(instruction, values, len(path))
                    if instruction.inner is None:
                        self._apply(instruction, values, path, position, graph_only)
                    else:
                        self._differentiate(instruction, values, (*path, position))
                    if instruction.is_trimmed:
                        _trim_results(instruction, values)
                except _DATA_ERRORS as error:
                    if errors is None:
                        raise _located((*path, position), instruction.step, error) from None
                    # Its traceback would keep the step's tensors alive.
                    errors.append(_located((*path, position), instruction.step, error).with_traceback(None))
                except LimitExceeded as error:
                    raise _located((*path, position), instruction.step, error) from None
                # Within a Vjp, autograd may still hold whatever the step made.
                if not path and self._claimed > claimed:
                    self._keep_claims_of_results(instruction, values, claimed, claims)
            for number in instruction.finished:
                values[number] = None
                if claims:
                    self._claimed -= claims.pop(number, 0)
        return [coalesced(values[number]) for number in routine.plan.program.outputs]

    def _reserve_for_counted(self, instruction: Instruction, values: list[Any], derivatives: int) -> None:
        """Admits a step again, now that the number of entries in its operands is known."""
        operands = [values[number] for number in instruction.inputs]
        counts = [len(values_of(x)) if isinstance(x, Sparse) else None for x in operands]
        self.reserve(prediction.of_counted_step(instruction.step, counts, derivatives))

    def _keep_claims_of_results(
        self, instruction: Instruction, values: list[Any], claimed_before: int, claims: dict[int, int]
    ) -> None:
        """Gives back what the step claimed for its workspace, so that later steps can claim it again."""
        self._claimed = claimed_before
        for number, spec in enumerate(instruction.step.results, instruction.first_result):
            if spec.is_sparse and spec.nnz is None and values[number] is not None:
                claims[number] = prediction.of_counted_result(spec, len(values_of(values[number])))
                self.reserve(claims[number])

    def context_for(self, step: Step, path: Path, graph_only: bool = False, out: Tensor | None = None) -> Context:
        expectations = self._expectations.explained_by(partial(_located, path, step))
        return Context(step.operands, step.results[0], self, expectations, graph_only, self._device, step.results, out)

    def _apply(self, instruction: Instruction, values: list[Any], path: Path, position: int, graph_only: bool) -> None:
        step, inputs, first_result, _, _, _, _, _, forward, params, conversions, dtype, reusable = instruction
        out = reuse.spare_buffer(values, reusable, inputs) if reusable else None
        operands = [values[number] for number in inputs]
        for index, convert in conversions:
            operands[index] = convert(operands[index])
        spec = step.results[0]
        if self._is_deferred:
            context = self.context_for(step, (*path, position), graph_only, out)
        else:
            context = Context(
                step.operands, spec, self, self._expectations, graph_only, self._device, step.results, out
            )
        result = forward(context, *operands, **params)
        if type(result) is Tensor and result.dtype is dtype and result.shape == spec.shape:
            values[first_result] = result
        else:
            results = result if isinstance(result, tuple) else (result,)
            values[first_result : first_result + len(step.results)] = _as_promised(step, results)

    def _differentiate(self, instruction: Instruction, values: list[Any], path: Path) -> None:
        assert instruction.inner is not None
        operands = [values[number] for number in instruction.inputs]
        step, first = instruction.step, instruction.first_result
        if isinstance(step.node, Vjp) and has_rule(step.node):
            op_step, op_path = instruction.inner.plan.steps[0], (*path, 0)
            try:
                results = differentiation.by_rule(step, operands, self.context_for(op_step, op_path))
            except _DATA_ERRORS as error:
                raise _located(op_path, op_step, error) from None
        else:
            forward = partial(self.outputs_of, instruction.inner, path=path)
            check = None if instruction.inner.is_short else self.check
            results = differentiation.by_autograd(step, operands, forward, check)
        values[first : first + len(results)] = results


def _trim_results(instruction: Instruction, values: list[Any]) -> None:
    for number in range(instruction.first_result, instruction.first_result + len(instruction.step.results)):
        result = values[number]
        if isinstance(result, Tensor) and 8 * result.untyped_storage().nbytes() > 9 * result.nbytes:
            values[number] = result.clone()


def _as_promised(step: Step, results: Iterable[Value]) -> list[Value]:
    """The results in the types of the op's rule."""
    promised = []
    for result, spec in zip(results, step.results, strict=True):
        if result.shape != spec.shape or isinstance(result, Sparse) != spec.is_sparse:
            raise RuntimeError(f"{step.node.name} gave shape {tuple(result.shape)}, but its rule promised {spec}")
        promised.append(cast_value(result, TORCH[spec.dtype]))
    return promised
