"""Gradients of traced functions, without torch's autograd.

Each traces a function into a program, and wraps that in a `Vjp` node, which the server differentiates. On local
tensors the node is sent at once. Within another trace, or on Arrays, it is recorded like any op.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from gradwire.calls.exchange import exchange
from gradwire.calls.tape import Tape
from gradwire.containers import to_caller
from gradwire.graph import sites
from gradwire.graph.recorder import Recorder
from gradwire.graph.refs import Ref
from gradwire.graph.symbolic import Symbolic
from gradwire.local import dense, matching, readers, trees
from gradwire.local.operand import Operand, joint_kind
from gradwire.local.torch_modes import default_modes, is_recording_gradients, not_compiled
from gradwire.runtime.runtime import Runtime
from gradwire.transforms import cotangents
from gradwire.transforms.dispatch import Dispatcher, Outputs, lift_arguments, refs_in, runtime_behind, runtime_of
from gradwire.transforms.trace import Input, Trace
from gradwire_protos.errors import Error, InvalidArgument
from gradwire_protos.ir.dtypes import BFLOAT16, Category, DType
from gradwire_protos.ir.planning import has_gradient
from gradwire_protos.ir.program import Vjp, gradient_of
from gradwire_protos.ir.spec import Spec

_BFLOAT16_ONE = 0x3F80


class _Variable:
    """A tensor to differentiate by. A sparse Array is taken apart, and its values are the input."""

    def __init__(self, trace: Trace, source: Any) -> None:
        self.sparse: Symbolic | None = None
        if trace.parent is None and (runtime := runtime_of([source])) and readers.spec_of(source).is_sparse:
            self.sparse = runtime.lift(source)._copy()
            source = runtime.wrap(runtime.op("sparse.values", self.sparse._ref()), self.sparse._kind)
        self.input = trace.add_input(source)
        self.placeholder = self.input.placeholder
        if trace.parent and self.placeholder._spec.is_sparse:
            raise InvalidArgument("within a traced function, differentiate with respect to a sparse tensor's values")
        self.input.is_differentiated = has_gradient(self.input.value.spec)
        if self.sparse is not None:
            self.placeholder = self.sparse._apply("sparse.with_values", self.sparse, self.placeholder)
            if self.input.is_differentiated:
                trace.sparse_variables.add(self.placeholder._ref().value)


def _is_variable(value: Any) -> bool:
    is_pin = isinstance(value, Symbolic) and value._is_constant
    return not is_pin and (isinstance(value, float | complex | np.inexact) or readers.is_tensor(value, tables=True))


class _Differentiable:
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
        runtime = None if dispatcher.trace() else runtime_of(trees.leaves((args, kwargs)))
        variables: dict[int, _Variable] = {}

        def lift_variable(value: Any) -> Any:
            if not _is_variable(value):
                return lift_arguments(trace, value)
            variable = _Variable(trace, runtime.put_if_tensor(value) if runtime else value)
            if variable.input.is_differentiated:
                variables[id(variable.placeholder)] = variable
            return variable.placeholder

        # Under the caller's `no_grad`, one within the function would not show.
        with default_modes(), dispatcher.new_trace((args, kwargs)).active() as trace:
            lifted = [
                trees.map_leaves(lift_variable, arg) if position in argnums else lift_arguments(trace, arg)
                for position, arg in enumerate(args)
            ]
            keywords = lift_arguments(trace, kwargs)
            arguments = dict.fromkeys(trace.inputs.values())
            # The same trees as the arguments, with None for all that has no gradient.
            self.variables = [
                trees.map_leaves(lambda x: variables.get(id(x)), lifted[position]) for position in argnums
            ]
            self.outputs = Outputs(trace, function(*lifted, **keywords), arguments)
        self.program, self.inputs, self.sites = trace.finish(self.outputs.refs, [x.input for x in variables.values()])
        self.recorder: Recorder | None = trace.parent or runtime_behind(self.inputs)
        self.operands = [each.operand for each in self.inputs if each.operand]
        self.home = joint_kind(each.kind for each in self.inputs).home
        self.wanted = tuple(i for i, each in enumerate(self.inputs) if (each.widens or each).is_differentiated)
        for each in self.inputs:
            is_closed_over = (each.widens or each) not in arguments
            if is_closed_over and each.operand and each.operand.requires_grad and is_recording_gradients():
                raise InvalidArgument(
                    f"{name}: the function closes over a trainable tensor ({each.operand.spec}), whose gradient "
                    "would be lost; pass it as an argument, or close over its .detach()"
                )
            if self.recorder and each.is_differentiated and each.value.spec.is_sparse:
                raise InvalidArgument(f"{name}: the function uses Arrays, so remote.put its sparse argument too")

    def refs(self) -> list[Ref]:
        """The inputs, as values of `recorder`."""
        if isinstance(self.recorder, Runtime):
            return refs_in(self.recorder, self.inputs)
        return [each.outer for each in self.inputs if each.outer]

    def record_vjp(self, refs: Sequence[Ref], seeds: Mapping[int, Ref], *, with_outputs: bool) -> list[Ref]:
        assert self.recorder is not None
        node = Vjp(self.program, (), self.wanted, tuple(seeds), with_outputs=with_outputs)
        results = self.recorder.record(node, [*refs, *seeds.values()], sites.caller(self.sites))
        return self.recorder.in_gradient_mode(results)

    def arrange(self, gradients: Sequence[Ref] | Sequence[Operand]) -> list[Any]:
        """One tree of gradients for each of `argnums`, from those of the wanted inputs."""
        found: dict[Input, list[tuple[Input, Any]]] = {}
        for position, gradient in zip(self.wanted, gradients, strict=True):
            each = self.inputs[position]
            found.setdefault(each.widens or each, []).append((each, gradient))
        arranged: list[Any] = trees.map_leaves(lambda x: x and self._gradient(x, found[x.input]), self.variables)
        return arranged

    def _gradient(self, variable: _Variable, parts: list[tuple[Input, Any]]) -> Any:
        each, gradient = parts[0]
        if self.recorder:
            if variable.sparse is not None:
                gradient = self.recorder.op("sparse.with_values", variable.sparse._ref(), gradient)
            return self.recorder.wrap_like(gradient, variable.placeholder)
        kind = each.kind.at(self.home)
        if not each.value.spec.is_sparse:
            return to_caller(gradient, kind)
        terms = [matching.sparse_gradient(x.operand, part.values) for x, part in parts if x.operand]
        total = terms[0]
        for term in terms[1:]:
            assert total.pattern is not None and term.pattern is not None
            pattern = total.pattern.union(term.pattern)
            values = matching.values_at(total, pattern) + matching.values_at(term, pattern)
            total = matching.on_pattern(total, pattern, values)
        return to_caller(total, kind)


def _unit(dtype: DType) -> Operand:
    """The cotangent of a scalar."""
    return Operand(Spec(dtype, ()), np.array(_BFLOAT16_ONE if dtype is BFLOAT16 else 1, dtype.storage))


def _read_loss(returned: Any, has_aux: bool) -> Spec:
    if has_aux and not (isinstance(returned, tuple | list) and len(returned) == 2):
        raise InvalidArgument(f"value_and_grad: with has_aux the function must return a pair, not {returned!r}")
    loss = returned[0] if has_aux else returned
    spec = loss._spec if isinstance(loss, Symbolic) else None
    if spec is None or spec.shape or spec.is_sparse or spec.dtype.category is not Category.FLOAT:
        raise InvalidArgument(f"value_and_grad: the function must return a real 0-d tensor, but returned {loss!r}")
    return spec


@not_compiled
def value_and_grad(
    dispatcher: Dispatcher,
    argnums: int | Sequence[int],
    has_aux: bool,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> tuple[Any, Any]:
    listed = list(argnums) if isinstance(argnums, Sequence) else [argnums]
    if not listed or not all(isinstance(n, int) and -len(args) <= n < len(args) for n in listed):
        raise InvalidArgument(f"value_and_grad: argnums is {argnums!r}, but there are {len(args)} positional arguments")
    traced = _Differentiable("value_and_grad", dispatcher, function, args, kwargs, [n % len(args) for n in listed])
    for number, variables in zip(listed, traced.variables, strict=True):
        if not any(trees.leaves(variables)):
            raise InvalidArgument(
                f"value_and_grad: argument {number} has no gradient; expected floating and not pinned"
            )
    seed, count = _unit(_read_loss(traced.outputs.returned, has_aux).dtype), len(traced.outputs.refs)
    if traced.recorder:
        recorded = traced.record_vjp(traced.refs(), {0: traced.recorder.lift(seed)._ref()}, with_outputs=True)
        value, gradients = traced.outputs.recorded(traced.recorder, recorded), traced.arrange(recorded[count:])
    else:
        program = gradient_of(traced.program, traced.wanted, (0,), with_outputs=True)
        try:
            results = exchange(dispatcher.connection, program, [*traced.operands, seed], traced.home)
        except Error as error:
            raise sites.locate(error, [sites.caller(traced.sites)]) from None
        value, gradients = traced.outputs.local(results, traced.home), traced.arrange(results[count:])
    return value, tuple(gradients) if isinstance(argnums, Sequence) else gradients[0]


Pullback = Callable[[Any], tuple[Any, ...]]


@not_compiled
def vjp(dispatcher: Dispatcher, function: Callable[..., Any], args: Sequence[Any]) -> tuple[Any, Pullback]:
    if dispatcher.trace():
        raise InvalidArgument("vjp cannot be used within a traced function; value_and_grad can")
    traced = _Differentiable("vjp", dispatcher, function, args, {}, range(len(args)))
    return _recorded_vjp(traced, traced.recorder) if traced.recorder else _local_vjp(traced, dispatcher)


def _zeros(traced: _Differentiable) -> list[Operand]:
    """The gradients when no result has a cotangent."""
    specs = [traced.inputs[position].value.spec.values_spec() for position in traced.wanted]
    return [Operand(spec, np.zeros(spec.shape, spec.dtype.storage)) for spec in specs]


def _recorded_vjp(traced: _Differentiable, recorder: Recorder) -> tuple[Any, Pullback]:
    refs = traced.refs()

    def pullback(cotangent: Any) -> tuple[Any, ...]:
        seeds = cotangents.recorded(recorder, traced.outputs, cotangent)
        if not traced.wanted or not seeds:
            return tuple(traced.arrange([recorder.lift(zeros)._ref() for zeros in _zeros(traced)]))
        return tuple(traced.arrange(traced.record_vjp(refs, seeds, with_outputs=False)))

    return traced.outputs.recorded(recorder, recorder.inline(traced.program, refs, traced.sites)), pullback


def _local_vjp(traced: _Differentiable, dispatcher: Dispatcher) -> tuple[Any, Pullback]:
    home = traced.home
    tape = Tape(dispatcher.connection, traced.program, traced.operands, traced.wanted)
    try:
        results, handles = tape.forward(traced.operands, home)
    except Error as error:
        raise sites.locate(error, traced.sites) from None
    read_values = {i: dense.snapshot(traced.operands[i].values) for i in tape.left_to_caller(traced.operands)}
    saved_values = [dense.snapshot(results[position].values) for position in tape.saved]

    @not_compiled
    def pullback(cotangent: Any) -> tuple[Any, ...]:
        seeds = cotangents.local(traced.outputs, tape.results, cotangent, home)
        if not traced.wanted or not seeds:
            return tuple(
                traced.arrange([x.with_values(home.from_host(x.values, x.spec.dtype)) for x in _zeros(traced)])
            )
        call = tape.backward(traced.wanted, seeds, handles=handles, read_values=read_values, saved_values=saved_values)
        return tuple(traced.arrange(exchange(dispatcher.connection, *call, home)))

    return traced.outputs.local(results, home), pullback
