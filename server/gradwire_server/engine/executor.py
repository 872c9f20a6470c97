"""Runs a checked program, and differentiates one."""

from collections.abc import Sequence

import torch
from torch import Tensor

from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir.planning import Plan, Step
from gradwire_protos.ir.program import Apply, Vjp
from gradwire_protos.ir.spec import Spec
from gradwire_server import backend
from gradwire_server.kernels import KERNELS
from gradwire_server.kernels.expectations import Expectations
from gradwire_server.kernels.registry import Budget, Context
from gradwire_server.memory import prediction
from gradwire_server.sparse.sums import take
from gradwire_server.sparse.tensor import Sparse, Value, dense_form, map_values, values_of
from gradwire_server.torch_types import TORCH, cast, workable, working_type


def run(plan: Plan, inputs: Sequence[Value], budget: Budget) -> list[Value]:
    expectations = Expectations(deferred=backend.active().defers_checks)
    outputs = _run(plan, inputs, budget, expectations)
    expectations.settle()
    return outputs


def _run(
    plan: Plan, inputs: Sequence[Value], budget: Budget, expectations: Expectations, *, graph_only: bool = False
) -> list[Value]:
    values = dict(enumerate(inputs))
    made = len(inputs)
    for step, finished in zip(plan.steps, plan.finished, strict=True):
        budget.check()
        operands = [values[position] for position in step.node.inputs]
        if isinstance(step.node, Vjp):
            results = _differentiate(step, step.node, operands, budget, expectations)
        else:
            results = _apply(step, step.node, operands, budget, expectations, graph_only)
        values.update(enumerate(results, made))
        made += len(results)
        del operands, results
        for position in finished:
            del values[position]
    return [_coalesced(values[position]) for position in plan.program.outputs]


def _coalesced(value: Value) -> Value:
    return value.coalesced() if isinstance(value, Sparse) else value


def _cast(value: Value, dtype: torch.dtype) -> Value:
    return value if values_of(value).dtype == dtype else map_values(value, lambda values: cast(values, dtype))


def _promoted(operand: Value, dtype: torch.dtype) -> Value:
    # An op such as abs takes a complex operand to a real result.
    return operand if values_of(operand).is_complex() and not dtype.is_complex else _cast(operand, dtype)


def _reserve_for_counted(step: Step, operands: Sequence[Value], budget: Budget) -> None:
    """Admits a step again, now that the number of entries in its operands is known."""
    if step.has_uncounted_operand:
        counts = [len(values_of(x)) if isinstance(x, Sparse) else None for x in operands]
        budget.reserve(prediction.of_counted_step(step, counts))


def _apply(
    step: Step, node: Apply, operands: list[Value], budget: Budget, expectations: Expectations, graph_only: bool
) -> list[Value]:
    kernel = KERNELS[node.op.name]
    _reserve_for_counted(step, operands, budget)
    operands = [_coalesced(operand) for operand in operands]
    if kernel.promotes:
        dtype = working_type(TORCH[step.results[0].dtype])
        operands = [_promoted(operand, dtype) for operand in operands]
    try:
        results = kernel.forward(
            Context(step.operands, step.results[0], budget, expectations, graph_only), *operands, **node.params
        )
    except InvalidArgument as error:
        raise InvalidArgument(node.op.explain(error, step.operands)) from None
    results = results if isinstance(results, tuple) else (results,)
    return [
        _cast(_checked(node, value, spec), TORCH[spec.dtype]) for value, spec in zip(results, step.results, strict=True)
    ]


def _checked(node: Apply, result: Value, spec: Spec) -> Value:
    if result.shape != spec.shape or isinstance(result, Sparse) != spec.is_sparse:
        raise RuntimeError(f"{node.op.name} gave shape {tuple(result.shape)}, but its rule promised {spec}")
    return result


def _differentiate(
    step: Step, node: Vjp, operands: list[Value], budget: Budget, expectations: Expectations
) -> list[Value]:
    assert step.inner is not None
    arity, seeds_from = node.program.arity, node.program.arity + len(node.saved)
    inputs, saved, cotangents = operands[:arity], operands[arity:seeds_from], operands[seeds_from:]
    _reserve_for_counted(step, operands, budget)
    sole = node.program.sole_node()
    is_lone_op = isinstance(sole, Apply) and not node.with_outputs
    if is_lone_op and isinstance(sole, Apply) and KERNELS[sole.op.name].backward and node.saved == sole.op.saves:
        return _by_rule(step.inner.steps[0], sole, node.wanted, inputs, saved, cotangents[0], budget, expectations)
    # An enclosing Vjp will differentiate these gradients in turn.
    is_nested = any(values_of(operand).requires_grad for operand in operands)
    for position in node.wanted:
        inputs[position] = map_values(inputs[position], _variable)
    outputs = _run(step.inner, inputs, budget, expectations, graph_only=is_lone_op)
    seeds = [
        (values_of(outputs[i]), _matched(given, outputs[i])) for i, given in zip(node.seeded, cotangents, strict=True)
    ]
    variables = [values_of(inputs[position]) for position in node.wanted]
    gradients: list[Value] = [*_by_autograd(seeds, variables, is_nested)]
    if not node.with_outputs:
        return gradients
    return (outputs if is_nested else [map_values(output, Tensor.detach) for output in outputs]) + gradients


def _variable(values: Tensor) -> Tensor:
    """A tensor of its own in the graph, even if the same value is passed twice."""
    return values.view_as(values) if values.requires_grad else values.detach().requires_grad_()


def _matched(cotangent: Value, result: Value) -> Tensor:
    """The cotangent of the result's values."""
    cotangent = _coalesced(cotangent)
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


def _by_autograd(seeds: list[tuple[Tensor, Tensor]], variables: list[Tensor], is_nested: bool) -> list[Tensor]:
    seeds = [(output, cotangent) for output, cotangent in seeds if output.requires_grad]
    if not seeds:
        return [torch.zeros_like(variable) for variable in variables]
    outputs, cotangents = zip(*seeds, strict=True)
    found = torch.autograd.grad(outputs, variables, cotangents, create_graph=is_nested, allow_unused=True)
    return [_or_zeros(gradient, variable) for gradient, variable in zip(found, variables, strict=True)]


def _or_zeros(gradient: Tensor | None, variable: Tensor) -> Tensor:
    # Some of torch's formulas give a symbolic zero, which has no memory to send.
    return torch.zeros_like(variable) if gradient is None or gradient._is_zerotensor() else gradient


def _by_rule(
    step: Step,
    node: Apply,
    wanted: Sequence[int],
    inputs: list[Value],
    saved: list[Value],
    cotangent: Value,
    budget: Budget,
    expectations: Expectations,
) -> list[Value]:
    backward = KERNELS[node.op.name].backward
    assert backward is not None
    context = Context(step.operands, step.results[0], budget, expectations)
    seed = workable(dense_form(_coalesced(cotangent)))
    try:
        found = backward(context, seed, *map(_coalesced, inputs), *saved, **node.params)
    except InvalidArgument as error:
        raise InvalidArgument(node.op.explain(error, step.operands)) from None
    gradients: list[Value] = []
    for position in wanted:
        operand, gradient = inputs[position], found[position]
        if gradient is not None and isinstance(operand, Sparse) and operand.slots is not None:
            gradient = take(gradient, operand.slots)
        gradients.append(cast(_or_zeros(gradient, values_of(operand)), values_of(operand).dtype))
    return gradients
