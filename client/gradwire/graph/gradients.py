"""Gradients of traced functions, without torch's autograd."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from gradwire.api.pins import Pin
from gradwire.graph.cotangents import read_cotangents
from gradwire.graph.dispatch import Dispatcher, fill_outputs, lift_arguments, lift_outputs
from gradwire.graph.exchange import exchange
from gradwire.graph.tape import Tape
from gradwire.graph.tracing import Input, Placeholder, Trace
from gradwire.local import convert, dense, matching, trees
from gradwire.local.operand import Kind, Operand, is_torch, joint_kind
from gradwire.local.torch_modes import default_modes, is_recording_gradients, not_compiled
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir.dtypes import BFLOAT16, Category, DType
from gradwire_protos.ir.planning import has_gradient
from gradwire_protos.ir.program import Vjp, gradient_of
from gradwire_protos.ir.spec import Spec

_BFLOAT16_ONE = 0x3F80


class _Traced:
    """A function traced for its gradients with respect to the arguments at `argnums`."""

    def __init__(
        self,
        name: str,
        dispatcher: Dispatcher,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        argnums: Sequence[int],
    ) -> None:
        self.parent = dispatcher.trace()
        # Under the caller's `no_grad`, one within the function would not show.
        with default_modes(), Trace(dispatcher, self.parent).active() as trace:
            lifted = [
                trees.map_leaves(lambda x: _variable(trace, x), arg)
                if position in argnums
                else lift_arguments(trace, arg)
                for position, arg in enumerate(args)
            ]
            keywords = lift_arguments(trace, kwargs)
            arguments = set(trace.inputs)
            # The same trees as the arguments, with the Input of each variable and None for the rest.
            self.variables = [trees.map_leaves(lambda x: _input_of(trace, x), lifted[position]) for position in argnums]
            self.returned, self.outputs = lift_outputs(trace, function(*lifted, **keywords))
        self.program, self.inputs = trace.finish(self.outputs, [x for x in trees.leaves(self.variables) if x])
        self.operands = [each.operand for each in self.inputs if each.operand]
        self.device = joint_kind(each.placeholder._kind for each in self.inputs).device
        self.wanted = [i for i, each in enumerate(self.inputs) if (each.widens or each).is_differentiated]
        for each in self.inputs:
            is_closed_over = id((each.widens or each).placeholder) not in arguments
            if is_closed_over and each.operand and each.operand.requires_grad and is_recording_gradients():
                raise InvalidArgument(
                    f"{name}: the function closes over a trainable tensor ({each.operand.spec}), whose gradient "
                    "would be lost; pass it as an argument, or close over its .detach()"
                )

    def arrange(self, gradients: Sequence[Any]) -> list[Any]:
        """One tree of gradients for each of `argnums`, from those of the wanted inputs."""
        found: dict[Input, list[tuple[Input, Any]]] = {}
        for position, gradient in zip(self.wanted, gradients, strict=True):
            each = self.inputs[position]
            found.setdefault(each.widens or each, []).append((each, gradient))
        arranged: list[Any] = trees.map_leaves(lambda x: x and self._gradient(found[x]), self.variables)
        return arranged

    def _gradient(self, parts: list[tuple[Input, Any]]) -> Any:
        each, gradient = parts[0]
        if each.operand is None:
            return gradient
        kind = each.operand.kind._replace(device=self.device)
        if not each.operand.spec.is_sparse:
            return convert.to_caller(gradient, kind)
        terms = [matching.sparse_gradient(x.operand, part.values) for x, part in parts if x.operand]
        total = terms[0]
        for term in terms[1:]:
            assert total.pattern is not None and term.pattern is not None
            pattern = total.pattern.union(term.pattern)
            total = matching.on_pattern(
                total, pattern, matching.values_at(total, pattern) + matching.values_at(term, pattern)
            )
        return convert.to_caller(total, kind)


def _variable(trace: Trace, value: Any) -> Any:
    is_float = isinstance(value, float | complex | np.inexact)
    if isinstance(value, Pin) or not (is_float or convert.is_tensor(value)):
        return lift_arguments(trace, value)
    added = trace.add_input(value)
    if trace.parent and added.placeholder._spec.is_sparse:
        raise InvalidArgument("within a traced function, differentiate with respect to a sparse tensor's values")
    added.is_differentiated = has_gradient(added.placeholder._spec)
    return added.placeholder


def _input_of(trace: Trace, value: Any) -> Input | None:
    found = trace.inputs.get(id(value))
    return found if found and found.is_differentiated else None


def _unit(dtype: DType) -> Operand:
    """The cotangent of a scalar."""
    return Operand(Spec(dtype, ()), np.array(_BFLOAT16_ONE if dtype is BFLOAT16 else 1, dtype.storage))


def _zeros(spec: Spec, device: str | None) -> Operand:
    zeros = np.zeros(spec.values_shape, spec.dtype.storage)
    return Operand(spec.values_spec(), dense.torch_library().copy_of(zeros, spec.dtype, device) if device else zeros)


def _read_loss(returned: Any, has_aux: bool) -> Spec:
    if has_aux and not (isinstance(returned, tuple | list) and len(returned) == 2):
        raise InvalidArgument(f"value_and_grad: with has_aux the function must return a pair, not {returned!r}")
    loss = returned[0] if has_aux else returned
    spec = loss._spec if isinstance(loss, Placeholder) else None
    if spec is None or spec.shape or spec.is_sparse or spec.dtype.category is not Category.FLOAT:
        raise InvalidArgument(f"value_and_grad: the function must return a real 0-d tensor, but returned {loss!r}")
    return spec


@not_compiled
def value_and_grad(
    dispatcher: Dispatcher,
    function: Callable[..., Any],
    argnums: int | Sequence[int],
    has_aux: bool,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> tuple[Any, Any]:
    listed = list(argnums) if isinstance(argnums, Sequence) else [argnums]
    if not listed or not all(isinstance(n, int) and -len(args) <= n < len(args) for n in listed):
        raise InvalidArgument(f"value_and_grad: argnums is {argnums!r}, but there are {len(args)} positional arguments")
    traced = _Traced("value_and_grad", dispatcher, function, args, kwargs, [n % len(args) for n in listed])
    for number, variables in zip(listed, traced.variables, strict=True):
        if not any(trees.leaves(variables)):
            raise InvalidArgument(
                f"value_and_grad: argument {number} has no gradient; expected floating and not pinned"
            )
    seed = _unit(_read_loss(traced.returned, has_aux).dtype)
    count = len(traced.outputs)
    if traced.parent:
        node = Vjp(traced.program, (), tuple(traced.wanted), (0,), with_outputs=True)
        operands = [*(each.source for each in traced.inputs), traced.parent.lift(seed)]
        recorded = traced.parent.in_gradient_mode(traced.parent.record(node, operands, Kind(traced.device)))
        found = dict(zip(map(id, traced.outputs), recorded, strict=False))
        value, gradients = (
            trees.map_leaves(lambda x: found.get(id(x), x), traced.returned),
            traced.arrange(recorded[count:]),
        )
    else:
        program = gradient_of(traced.program, traced.wanted, (0,), with_outputs=True)
        results = exchange(dispatcher.connection, program, [*traced.operands, seed], traced.device)
        value, gradients = (
            fill_outputs(traced.returned, traced.outputs, results, traced.device),
            traced.arrange(results[count:]),
        )
    return value, tuple(gradients) if isinstance(argnums, Sequence) else gradients[0]


@not_compiled
def vjp(
    dispatcher: Dispatcher, function: Callable[..., Any], args: Sequence[Any]
) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    if dispatcher.trace():
        raise InvalidArgument("vjp cannot be used within a traced function; value_and_grad can")
    traced = _Traced("vjp", dispatcher, function, args, {}, range(len(args)))
    tape = Tape(dispatcher.connection, traced.program, traced.operands, traced.wanted)
    results, slots = tape.forward(traced.operands, traced.device)
    read_values = {
        i: dense.snapshot(x.values) for i, x in enumerate(traced.operands) if i in tape.read and is_torch(x.values)
    }
    saved_values = [dense.snapshot(results[position].values) for position in tape.saved]

    @not_compiled
    def pullback(cotangent: Any) -> tuple[Any, ...]:
        cotangents = read_cotangents(traced.returned, traced.outputs, tape.results, cotangent)
        if not traced.wanted or not cotangents:
            return tuple(traced.arrange([_zeros(traced.operands[i].spec, traced.device) for i in traced.wanted]))
        call = tape.backward(traced.wanted, cotangents, slots=slots, read_values=read_values, saved_values=saved_values)
        return tuple(traced.arrange(exchange(dispatcher.connection, *call, traced.device)))

    return fill_outputs(traced.returned, traced.outputs, results, traced.device), pullback
