"""Gradients of traced functions, without torch's autograd.

Each traces a function into a program, and wraps that in a `Vjp` node, which the server differentiates. On local
tensors the node is sent at once. Within another trace, or on Arrays, it is recorded like any op. Either way, the
gradient of a sparse tensor is one value for each of its entries.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from gradwire.callers import calling_frame, is_scipys_optimizer
from gradwire.calls.exchange import exchange
from gradwire.calls.tape import Tape
from gradwire.containers import to_caller
from gradwire.graph import sites
from gradwire.graph.recorder import Recorder
from gradwire.graph.refs import Ref
from gradwire.graph.symbolic import Symbolic
from gradwire.graph.watching import current_watcher
from gradwire.local import dense, matching, readers, trees
from gradwire.local.operand import Operand, joint_kind
from gradwire.local.torch_modes import default_modes, is_recording_gradients, not_compiled
from gradwire.runtime import transfers
from gradwire.runtime.runtime import Runtime
from gradwire.transforms import cotangents
from gradwire.transforms.dispatch import Dispatcher, Outputs, lift_arguments, refs_in, runtime_behind, runtime_of
from gradwire.transforms.trace import Input
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir.dtypes import BFLOAT16, Category, DType
from gradwire_protos.ir.planning import has_gradient
from gradwire_protos.ir.program import Vjp, gradient_of
from gradwire_protos.ir.spec import Spec

_BFLOAT16_ONE = 0x3F80


def _is_input(leaf: Any) -> bool:
    return isinstance(leaf, Input)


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
        variables: dict[int, Input] = {}

        def lift_variable(value: Any) -> Any:
            if not _is_variable(value):
                return lift_arguments(trace, value)
            variable = trace.add_input(runtime.put_if_tensor(value) if runtime else value)
            variable.is_differentiated = has_gradient(variable.value.spec)
            if variable.is_differentiated:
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
        self.program, self.inputs, self.sites = trace.finish(self.outputs.refs, list(variables.values()))
        self.recorder: Recorder | None = trace.parent or runtime_behind(self.inputs)
        self.connection = dispatcher.connection
        self.wanted = tuple(i for i, each in enumerate(self.inputs) if (each.widens or each).is_differentiated)
        for each in self.inputs:
            is_closed_over = (each.widens or each) not in arguments
            if is_closed_over and each.operand and each.operand.requires_grad and is_recording_gradients():
                raise InvalidArgument(
                    f"{name}: the function closes over a trainable tensor ({each.operand.spec}), whose gradient "
                    "would be lost; pass it as an argument, or close over its .detach()"
                )
            if self.recorder and each.is_differentiated and each.operand and each.value.spec.is_sparse:
                raise InvalidArgument(f"{name}: the function uses Arrays, so remote.put its sparse argument too")

    def arrange(self, gradients: Sequence[Any], wrap: Callable[[Input, list[tuple[Input, Any]]], Any]) -> list[Any]:
        """One tree for each of `argnums`. A variable has several gradients if it was also sent on wider patterns."""
        found: dict[Input, list[tuple[Input, Any]]] = {}
        for position, gradient in zip(self.wanted, gradients, strict=True):
            each = self.inputs[position]
            found.setdefault(each.widens or each, []).append((each, gradient))
        arranged: list[Any] = trees.map_leaves(lambda x: x and wrap(x, found[x]), self.variables, is_leaf=_is_input)
        return arranged

    def runner(self) -> "_Recorded | _Direct":
        return _Recorded(self, self.recorder) if self.recorder else _Direct(self)


class _Recorded:
    """Runs a traced function's passes as ops of a graph."""

    def __init__(self, traced: _Differentiable, graph: Recorder) -> None:
        self._traced, self._graph = traced, graph
        inputs = traced.inputs
        self._refs = refs_in(graph, inputs) if isinstance(graph, Runtime) else [x.outer for x in inputs if x.outer]
        for position in traced.wanted:
            if (x := self._refs[position]).value.spec.is_sparse and not x.has_exact_spec():
                self._refs[position] = graph.op("sparse.with_values", x, graph.op("sparse.values", x))
        self.specs = [ref.value.spec for ref in self._refs]

    def forward(self) -> list[Ref]:
        return self._graph.inline(self._traced.program, self._refs, self._traced.sites)

    def backward(self, seeds: Mapping[int, Ref], *, with_outputs: bool = False) -> list[Ref]:
        node = Vjp(self._traced.program, (), self._traced.wanted, tuple(seeds), with_outputs=with_outputs)
        results = self._graph.record(node, [*self._refs, *seeds.values()], sites.caller(self._traced.sites))
        return self._graph.in_gradient_mode(results)

    def both(self, seed: Operand) -> list[Ref]:
        return self.backward({0: self.constant(seed)}, with_outputs=True)

    def constant(self, operand: Operand) -> Ref:
        ref: Ref = self._graph.lift(operand)._ref()
        return ref

    def seed(self, position: int, given: Sequence[Any]) -> Ref:
        return cotangents.recorded(self._graph, self._traced.outputs.refs[position].value.spec, given)

    def outputs(self, results: Sequence[Ref]) -> Any:
        return self._traced.outputs.recorded(self._graph, results)

    def gradient(self, variable: Input, parts: list[tuple[Input, Any]]) -> Any:
        ((_, gradient),) = parts
        if variable.value.spec.is_sparse:
            gradient = self._graph.op("sparse.with_values", self._refs[self._traced.inputs.index(variable)], gradient)
        return self._graph.wrap_like(gradient, variable.placeholder)


class _Direct:
    """The same by direct calls, on local tensors."""

    def __init__(self, traced: _Differentiable) -> None:
        self._traced = traced
        self._operands = [each.operand for each in traced.inputs if each.operand]
        self._home = joint_kind(each.kind for each in traced.inputs).home
        self.specs = [operand.spec for operand in self._operands]

    def forward(self) -> list[Operand]:
        traced, operands = self._traced, self._operands
        tape = self._tape = Tape(traced.connection, traced.program, operands, traced.wanted)
        with sites.located(traced.sites):
            results, handles = tape.forward(operands, self._home)
        read = {position: dense.snapshot(operands[position].values) for position in tape.left_to_caller(operands)}
        saved = [dense.snapshot(results[position].values) for position in tape.saved]
        self._call_for = partial(tape.backward, traced.wanted, handles=handles, read_values=read, saved_values=saved)
        return results

    def backward(self, seeds: Mapping[int, Any]) -> list[Operand]:
        return exchange(self._traced.connection, *self._call_for(seeds), self._home)

    def both(self, seed: Operand) -> list[Operand]:
        program = gradient_of(self._traced.program, self._traced.wanted, (0,), with_outputs=True)
        library = self._home.library
        run = library.run_recorded if library.run_recorded and library.is_traced else exchange
        with sites.located([sites.caller(self._traced.sites)]):
            return run(self._traced.connection, program, [*self._operands, seed], self._home)

    def constant(self, operand: Operand) -> Operand:
        return operand.with_values(self._home.from_host(operand.values, operand.spec.dtype))

    def seed(self, position: int, given: Sequence[Any]) -> Any:
        return cotangents.local(self._tape.results[position], given, self._home)

    def outputs(self, results: Sequence[Operand]) -> Any:
        return self._traced.outputs.local(results, self._home)

    def gradient(self, variable: Input, parts: list[tuple[Input, Any]]) -> Any:
        each, total = parts[0]
        if each.value.spec.is_sparse:
            total, *terms = [matching.sparse_gradient(x.operand, part.values) for x, part in parts if x.operand]
            for term in terms:
                assert total.pattern is not None and term.pattern is not None
                pattern = total.pattern.union(term.pattern)
                values = matching.values_at(total, pattern) + matching.values_at(term, pattern)
                total = matching.on_pattern(total, pattern, values)
        return to_caller(total, each.kind.at(self._home))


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
        if not any(trees.leaves(variables, is_leaf=_is_input)):
            raise InvalidArgument(
                f"value_and_grad: argument {number} has no gradient; expected floating and not pinned"
            )
    seed, runner = _unit(_read_loss(traced.outputs.returned, has_aux).dtype), traced.runner()
    results: Any = runner.both(seed)
    value, gradients = runner.outputs(results), traced.arrange(results[len(traced.outputs.refs) :], runner.gradient)
    pair = value, tuple(gradients) if isinstance(argnums, Sequence) else gradients[0]
    if isinstance(traced.recorder, Runtime) and not current_watcher.get() and is_scipys_optimizer(calling_frame()):
        # None of the user's code will see them, and SciPy would read them in a round trip each.
        pair = transfers.get(pair)
    return pair


Pullback = Callable[[Any], tuple[Any, ...]]


@not_compiled
def vjp(dispatcher: Dispatcher, function: Callable[..., Any], args: Sequence[Any]) -> tuple[Any, Pullback]:
    if dispatcher.trace():
        raise InvalidArgument("vjp cannot be used within a traced function; value_and_grad can")
    traced = _Differentiable("vjp", dispatcher, function, args, {}, range(len(args)))
    runner: Any = traced.runner()

    @not_compiled
    def pullback(cotangent: Any) -> tuple[Any, ...]:
        seeds = {at: runner.seed(at, given) for at, given in cotangents.by_result(traced.outputs, cotangent).items()}
        if seeds and traced.wanted:
            return tuple(traced.arrange(runner.backward(seeds), runner.gradient))
        specs = [runner.specs[position].values_spec() for position in traced.wanted]
        zeros = [runner.constant(Operand(spec, np.zeros(spec.shape, spec.dtype.storage))) for spec in specs]
        return tuple(traced.arrange(zeros, runner.gradient))

    return runner.outputs(runner.forward()), pullback
