"""A Vjp's gradients: by the op's own rule where it is a lone op that has one, and otherwise by torch's autograd."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir.planning import Step
from gradwire_protos.ir.program import Vjp
from gradwire_server.engine.routines import coalesced
from gradwire_server.kernels import KERNELS
from gradwire_server.kernels.registry import Context, lone_op
from gradwire_server.sparse.sums import take
from gradwire_server.sparse.tensor import Sparse, Value, dense_form, map_values, values_of
from gradwire_server.torch_types import cast, workable


def _vjp_of(step: Step) -> Vjp:
    assert isinstance(step.node, Vjp)
    return step.node


def _split(node: Vjp, operands: list[Value]) -> tuple[list[Value], list[Value], list[Value]]:
    """The program's inputs, its saved results, and the cotangents."""
    arity, seeds_from = node.program.arity, node.program.arity + len(node.saved)
    return operands[:arity], operands[arity:seeds_from], operands[seeds_from:]


def by_rule(step: Step, operands: list[Value], context: Context) -> list[Value]:
    """Spares the op from running forward again."""
    node = _vjp_of(step)
    sole: Any = node.program.nodes[0]
    backward: Any = KERNELS[sole.name].backward
    inputs, saved, (cotangent,) = _split(node, operands)
    seed = workable(dense_form(coalesced(cotangent)))
    found = backward(context, seed, *map(coalesced, inputs), *saved, **sole.params)
    gradients: list[Value] = []
    for position in node.wanted:
        operand, gradient = inputs[position], found[position]
        if gradient is not None and isinstance(operand, Sparse) and operand.slots is not None:
            gradient = take(gradient, operand.slots)
        gradients.append(cast(_or_zeros(gradient, values_of(operand)), values_of(operand).dtype))
    return gradients


def by_autograd(
    step: Step, operands: list[Value], forward: Callable[..., list[Value]], check: Callable[[], None] | None
) -> list[Value]:
    """`forward` runs the program on a list of inputs. `check` is called ahead of each step of the backward pass."""
    node = _vjp_of(step)
    inputs, _, cotangents = _split(node, operands)
    # An enclosing Vjp will differentiate these gradients in turn.
    is_nested = any(values_of(operand).requires_grad for operand in operands)
    for position in node.wanted:
        inputs[position] = map_values(inputs[position], _variable)
    variables = [values_of(inputs[position]) for position in node.wanted]
    outputs = forward(inputs, graph_only=lone_op(node) is not None)
    seeds = [
        (values_of(outputs[i]), _matched(given, outputs[i])) for i, given in zip(node.seeded, cotangents, strict=True)
    ]
    gradients = _pull_back([seed for seed in seeds if seed[0].requires_grad], variables, is_nested, check)
    if not node.with_outputs:
        return gradients
    return (outputs if is_nested else [map_values(output, Tensor.detach) for output in outputs]) + gradients


def _variable(values: Tensor) -> Tensor:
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
        _call_before_each_node(check, outputs, variables)
    found = torch.autograd.grad(outputs, variables, cotangents, create_graph=is_nested, allow_unused=True)
    return [_or_zeros(gradient, variable) for gradient, variable in zip(found, variables, strict=True)]


def _call_before_each_node(check: Callable[[], None], outputs: Sequence[Tensor], variables: list[Tensor]) -> None:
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


def _or_zeros(gradient: Tensor | None, variable: Tensor) -> Tensor:
    # Some of torch's formulas give a symbolic zero, which has no memory to send.
    return torch.zeros_like(variable) if gradient is None or gradient._is_zerotensor() else gradient
