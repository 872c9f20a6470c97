"""A Vjp's gradients: by the op's own rule where it is a lone op that has one, and otherwise by torch's autograd."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir.gathering import gatherer
from gradwire_protos.ir.planning import Step
from gradwire_protos.ir.program import Vjp
from gradwire_server.engine import threads
from gradwire_server.engine.applying import context_maker
from gradwire_server.engine.execution import DATA_ERRORS, Execution, Path, located
from gradwire_server.engine.routines import Routine
from gradwire_server.kernels import KERNELS
from gradwire_server.kernels.linalg import matrix_batches
from gradwire_server.kernels.registry import computing_type
from gradwire_server.kernels.shortcuts import rule_shortcut_of
from gradwire_server.sparse.sums import take
from gradwire_server.sparse.tensor import Sparse, Value, coalesced, dense_form, map_values, values_of
from gradwire_server.torch_types import cast


def by_rule(step: Step, path: Path) -> Callable[[Execution, list[Any]], list[Value]]:
    """A function from the Vjp's operands to its results, which spares the op from running forward again."""
    assert step.inner is not None
    return threads.limited(_by_rule(step, path), step.inner.steps[0])


def _by_rule(step: Step, path: Path) -> Callable[[Execution, list[Any]], list[Value]]:
    node: Any = step.node
    assert step.inner is not None
    op_step, op_path, arity = step.inner.steps[0], (*path, 0), node.program.arity
    rule: Any = KERNELS[op_step.node.name].backward
    backward, dtype = partial(rule, **node.program.nodes[0].params), computing_type(op_step, is_differentiated=True)
    if shortcut := rule_shortcut_of(step, dtype):
        pick = gatherer(node.wanted)
        return lambda execution, operands: list(pick(shortcut(*operands)))
    make_context = context_maker(op_step, op_path, dtype, wanted=node.wanted)

    def differentiate(execution: Execution, operands: list[Any]) -> list[Value]:
        *others, cotangent = operands
        try:
            seed = cast(dense_form(coalesced(cotangent)), dtype)
            found = backward(make_context(execution), seed, *map(coalesced, others[:arity]), *others[arity:])
        except DATA_ERRORS as error:
            raise located(op_path, op_step, error) from None
        return [_as_listed(found[position], operands[position]) for position in node.wanted]

    return differentiate


def _as_listed(gradient: Tensor | None, operand: Value) -> Tensor:
    """The gradient of the operand's values, as they were sent."""
    if gradient is not None and isinstance(operand, Sparse) and operand.slots is not None:
        gradient = take(gradient, operand.slots)
    return cast(or_zeros(gradient, values_of(operand)), values_of(operand).dtype)


def by_autograd(node: Vjp, forward: Routine, execution: Execution, operands: list[Any]) -> list[Value]:
    inputs, cotangents = operands[: node.program.arity], operands[-len(node.seeded) :]
    # An enclosing Vjp will differentiate these gradients in turn.
    is_nested = any(values_of(x).requires_grad for x in operands if isinstance(x, Value))
    for position in node.wanted:
        inputs[position] = map_values(inputs[position], as_variable)
    variables = [values_of(inputs[position]) for position in node.wanted]
    outputs = forward.run(execution, inputs)
    if execution.before_backward:
        execution.before_backward()
    seeds = [
        (values_of(outputs[i]), _matched(given, outputs[i])) for i, given in zip(node.seeded, cotangents, strict=True)
    ]
    check = None if forward.is_short else execution.check
    gradients = _pull_back([seed for seed in seeds if seed[0].requires_grad], variables, is_nested, check)
    if not node.with_outputs:
        return gradients
    return (outputs if is_nested else [map_values(output, Tensor.detach) for output in outputs]) + gradients


def as_variable(values: Tensor) -> Tensor:
    """A tensor of its own in the graph, even if the same value is passed twice."""
    return values.view_as(values) if values.requires_grad else values.detach().requires_grad_()


def _matched(cotangent: Value, result: Value) -> Tensor:
    """The cotangent of the result's values."""
    cotangent = coalesced(cotangent)
    if isinstance(result, Tensor):
        return dense_form(cotangent)
    if isinstance(cotangent, Sparse):
        return cotangent.values_on(result.pattern)
    if cotangent.shape != result.values.shape:
        raise InvalidArgument(
            f"the cotangent has shape {tuple(cotangent.shape)}; "
            f"expected {tuple(result.values.shape)}, a value for each entry of the sparse result"
        )
    return cotangent


def _pull_back(
    seeds: list[tuple[Tensor, Tensor]], variables: list[Tensor], is_nested: bool, check: Callable[[], None] | None
) -> list[Value]:
    if not seeds:
        return [torch.zeros_like(variable) for variable in variables]
    outputs, cotangents = zip(*seeds, strict=True)
    if check:
        call_before_each_node(check, outputs, variables)
    with matrix_batches.reported():
        found = torch.autograd.grad(outputs, variables, cotangents, create_graph=is_nested, allow_unused=True)
    return [or_zeros(gradient, variable) for gradient, variable in zip(found, variables, strict=True)]


def call_before_each_node(check: Callable[[], None], outputs: Sequence[Tensor], variables: list[Tensor]) -> None:
    """Autograd runs the whole backward pass in one call, so only a hook can end it early."""

    def hook(cotangents: object) -> None:
        check()

    pending = [output.grad_fn for output in outputs]
    seen = {None, *(variable.grad_fn for variable in variables)}
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            node.register_prehook(hook)
            pending += [earlier for earlier, _ in node.next_functions]


def or_zeros(gradient: Tensor | None, variable: Tensor) -> Tensor:
    # Some of torch's formulas give a symbolic zero, which has no memory to send.
    return torch.zeros_like(variable) if gradient is None or gradient._is_zerotensor() else gradient
