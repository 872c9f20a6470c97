"""Gradients of traced functions, without torch's autograd."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from gradwire import trees
from gradwire.arrays import convert, dense, matching, numpy_dense
from gradwire.dispatch import Dispatcher, fill_outputs, lift_arguments, lift_outputs
from gradwire.exchange import exchange
from gradwire.operand import Kind, Operand, is_recording_gradients, is_torch, joint_kind
from gradwire.pins import Pin
from gradwire.tape import Tape
from gradwire.tracing import Input, Placeholder, Trace
from gradwire_protos.dtypes import Category
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.planning import has_gradient
from gradwire_protos.program import Vjp, gradient_of
from gradwire_protos.spec import Spec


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
        with Trace(dispatcher, self.parent).active() as trace:
            lifted = [
                trees.map_leaves(lambda x: _variable(trace, x), arg)
                if position in argnums
                else lift_arguments(trace, arg)
                for position, arg in enumerate(args)
            ]
            keywords = lift_arguments(trace, kwargs)
            arguments = set(trace.inputs)
            # The same trees as the arguments, with the Input of each variable and None for the rest.
            self._variables = [
                trees.map_leaves(lambda x: _input_of(trace, x), lifted[position]) for position in argnums
            ]
            self.returned, self.outputs = lift_outputs(trace, function(*lifted, **keywords))
        self.program, self.inputs = trace.finish(self.outputs, [x for x in trees.leaves(self._variables) if x])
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
        arranged: list[Any] = trees.map_leaves(lambda x: x and self._gradient(found[x]), self._variables)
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


def _unit(spec: Spec) -> Operand:
    # bfloat16 is the upper half of float32.
    one = np.ones(spec.shape, spec.dtype.storage)
    return Operand(Spec(spec.dtype, spec.shape), one if one.dtype.kind == "f" else np.full_like(one, 0x3F80))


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
    for number, variables in zip(listed, traced._variables, strict=True):
        if not any(trees.leaves(variables)):
            raise InvalidArgument(
                f"value_and_grad: argument {number} has no gradient; expected floating and not pinned"
            )
    if has_aux and not (isinstance(traced.returned, tuple | list) and len(traced.returned) == 2):
        raise InvalidArgument(f"value_and_grad: with has_aux the function must return a pair, not {traced.returned!r}")
    loss = traced.returned[0] if has_aux else traced.returned
    if (
        not isinstance(loss, Placeholder)
        or loss._spec[1:3] != Spec(loss._spec.dtype, ())[1:3]
        or loss._spec.dtype.category is not Category.FLOAT
    ):
        raise InvalidArgument(f"value_and_grad: the function must return a real 0-d tensor, but returned {loss!r}")
    count = len(traced.outputs)
    if traced.parent:
        node = Vjp(traced.program, (), tuple(traced.wanted), (0,), with_outputs=True)
        operands = [*(each.source for each in traced.inputs), traced.parent.lift(_unit(loss._spec))]
        recorded = traced.parent.record(node, operands, Kind(traced.device))
        found = dict(zip(map(id, traced.outputs), recorded, strict=False))
        value, gradients = (
            trees.map_leaves(lambda x: found.get(id(x), x), traced.returned),
            traced.arrange(recorded[count:]),
        )
    else:
        program = gradient_of(traced.program, traced.wanted, (0,), with_outputs=True)
        results = exchange(dispatcher.connection, program, [*traced.operands, _unit(loss._spec)], traced.device)
        value, gradients = (
            fill_outputs(traced.returned, traced.outputs, results, traced.device),
            traced.arrange(results[count:]),
        )
    return value, tuple(gradients) if isinstance(argnums, Sequence) else gradients[0]


def vjp(
    dispatcher: Dispatcher, function: Callable[..., Any], args: Sequence[Any]
) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    if dispatcher.trace():
        raise InvalidArgument("vjp cannot be used within a traced function; value_and_grad can")
    traced = _Traced("vjp", dispatcher, function, args, {}, range(len(args)))
    tape = Tape(dispatcher.connection, traced.program, traced.wanted)
    results, slots = tape.forward(traced.operands, traced.device)
    read_values = {
        i: dense.snapshot(x.values) for i, x in enumerate(traced.operands) if i in tape.read and is_torch(x.values)
    }
    saved_values = [dense.snapshot(results[position].values) for position in tape.saved]

    def pullback(cotangent: Any) -> tuple[Any, ...]:
        cotangents = _read_cotangents(traced, tape.results, cotangent)
        if not traced.wanted:
            return tuple(traced.arrange([]))
        call = tape.backward(traced.wanted, cotangents, slots=slots, read_values=read_values, saved_values=saved_values)
        return tuple(traced.arrange(exchange(dispatcher.connection, *call, traced.device)))

    return fill_outputs(traced.returned, traced.outputs, results, traced.device), pullback


def _pairs(returned: Any, cotangent: Any) -> list[tuple[Placeholder, Any]]:
    if cotangent is None or not isinstance(returned, Placeholder | tuple | list | dict):
        return []
    if isinstance(returned, Placeholder):
        return [(returned, cotangent)]
    keys = list(returned) if isinstance(returned, dict) else range(len(returned))
    is_alike = (
        isinstance(cotangent, dict) and set(cotangent) == set(keys)
        if isinstance(returned, dict)
        else isinstance(cotangent, tuple | list) and len(cotangent) == len(keys)
    )
    if not is_alike:
        raise InvalidArgument(f"pullback: expected a cotangent or None for each of {returned!r}")
    return [pair for key in keys for pair in _pairs(returned[key], cotangent[key])]


def _read_cotangents(traced: _Traced, results: Sequence[Operand], cotangent: Any) -> dict[int, Any]:
    """For each floating result that was given one, the cotangent of its values."""
    positions = {id(output): position for position, output in enumerate(traced.outputs)}
    cotangents: dict[int, Any] = {}
    for output, given in _pairs(traced.returned, cotangent):
        position = positions[id(output)]
        if output._spec.dtype.is_inexact:
            values = _cotangent_values(given, results[position])
            cotangents[position] = cotangents[position] + values if position in cotangents else values
    return cotangents


def _cotangent_values(given: Any, result: Operand) -> Any:
    source, spec = convert.to_operand(given), result.spec
    if source.spec.shape != spec.shape or (source.spec.dtype.is_complex and not spec.dtype.is_complex):
        raise InvalidArgument(f"pullback: the cotangent is {source.spec}, but its result is {spec}")
    if source.is_pin:
        source = source.with_values(numpy_dense.from_host(source.values, source.spec.dtype))
    if result.pattern is not None:
        values = matching.values_at(source, result.pattern)
    elif source.pattern is not None:
        values = dense.add_up(source.values, source.pattern.keys(), int(np.prod(source.pattern.shape))).reshape(
            spec.shape
        )
    else:
        values = source.values
    if is_torch(values):
        return values.detach().to(dense.native_type(spec.dtype, Kind("cpu")))
    return values.astype(numpy_dense.native_type(spec.dtype), copy=False)
