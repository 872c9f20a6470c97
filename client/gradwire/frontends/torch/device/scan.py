"""`scan` on device tensors, whose body takes torch's own ops.

Its gradient is a second loop that runs backwards, whose body is what torch's autograd records for one iteration. So
`detach`, `no_grad` and custom Functions mean in a body what they mean anywhere.
"""

from collections.abc import Mapping, Sequence
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor

from gradwire.frontends.torch.device import private
from gradwire.frontends.torch.device.differentiable import sparse_gradient
from gradwire.frontends.torch.device.names import device_of
from gradwire.frontends.torch.device.recording import ref_of
from gradwire.frontends.torch.device.scan_gradients import IterationGraph
from gradwire.frontends.torch.device.scan_tracing import BodyTrace
from gradwire.frontends.torch.device.tensor import DeviceTensor, SparseTensor, wrap
from gradwire.graph.refs import Ref
from gradwire.graph.values import Count
from gradwire.graph.watching import Source, current_watcher
from gradwire.local import readers
from gradwire.local.draws import is_seeded_anew
from gradwire.local.torch_modes import not_compiled
from gradwire.runtime.runtime import Runtime
from gradwire.transforms import loops
from gradwire.transforms.loop_arguments import LoopArguments, is_number, refuse_write_to_item
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir.spec import Spec

_NUMBER_TYPES = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}


def _on_device(runtime: Runtime, x: Any, like: Any = None) -> Tensor:
    """A number takes the type of `like`, if that can hold it."""
    if is_number(x):
        own = _NUMBER_TYPES[type(x)]
        dtype = like.dtype if isinstance(like, Tensor) else _NUMBER_TYPES.get(type(like), own)
        return torch.full((), x, dtype=dtype if torch.can_cast(own, dtype) else own, device=device_of(runtime))
    if not isinstance(x, Tensor):
        raise InvalidArgument(f"scan: a {type(x).__name__} does not mix with tensors on the device; make it a tensor")
    if x.layout is not torch.strided:
        raise InvalidArgument("scan: on the device a carry or a y must be dense; close over a sparse tensor instead")
    return x if isinstance(x, DeviceTensor) else x.to(device_of(runtime))


def _zeros(runtime: Runtime, spec: Spec) -> Ref:
    return runtime.op("full", shape=spec.shape, dtype=spec.dtype)


def _first_item(runtime: Runtime, sequence: Ref) -> Ref:
    dtype, (length, *shape) = sequence.value.spec[:2]
    if not length:
        return _zeros(runtime, Spec(dtype, tuple(shape)))
    rank = 1 + len(shape)
    row = runtime.op("slice", sequence, starts=(0,) * rank, counts=(1, *shape), steps=(1,) * rank)
    return runtime.op("reshape", row, shape=tuple(shape))


class _DeviceLoop:
    """Traces one iteration and records loops of it. Each carry and item is a variable: a fresh ref that names it."""

    def __init__(self, runtime: Runtime, arguments: LoopArguments, carry: Sequence[Any], xs: Sequence[Tensor]) -> None:
        self._runtime, self._turns, self._count = runtime, arguments.turns, len(carry)
        self.operands = [x for x in (*carry, *xs) if not is_number(x)]
        refs, tensors = [ref_of(runtime, x) for x in self.operands], len(self.operands) - len(xs)
        variables = [runtime.op("detach", ref) for ref in refs[:tensors]]
        variables += [_first_item(runtime, ref) for ref in refs[tensors:]]
        # For each variable, the operand of the loop that it stands for.
        self._operand_of = dict(zip(variables, refs, strict=True))
        trace = self._trace = BodyTrace(runtime)
        trace.variables.update(variables)
        with trace.running_body():
            self._leaves = [wrap(ref) for ref in variables]
            for position, (leaf, x) in enumerate(zip(self._leaves, self.operands, strict=True)):
                # A carry that starts as a constant may come to depend on a parameter.
                if torch.is_grad_enabled() and variables[position].value.spec.dtype.is_inexact:
                    leaf.requires_grad_(position < tensors or x.requires_grad)
            stand_ins = [leaf.clone() for leaf in self._leaves]
            rest, items = iter(stand_ins), stand_ins[tensors:]
            cells = [item._held._cell for item in items if isinstance(item, DeviceTensor)]
            self.after, ys = arguments.call([x if is_number(x) else next(rest) for x in carry], items, trace.has_read)
            if any(cell.version for cell in cells):
                raise refuse_write_to_item()
            outputs = [*map(partial(_on_device, runtime), self.after, carry), *(_on_device(runtime, y) for y in ys)]
            # Each needs a node of its own in the iteration's graph, even if it came from outside.
            self._outputs = [x.clone() for x in outputs]
            self._sources = [trace.source_of(ref_of(runtime, x)) for x in self._outputs]

    def check(self, arguments: LoopArguments) -> None:
        before, after = self.operands[: self._count], self._outputs[: self._count]
        arguments.check_carry(list(map(readers.spec_of, before)), list(map(readers.spec_of, after)))

    def find_trainable(self) -> list[Tensor]:
        """The tensors that the body closes over, and that its gradient reaches."""

        def is_own(x: Tensor) -> bool:
            return isinstance(x, DeviceTensor) and self._trace.is_own(x._held._cell)

        self._graph = IterationGraph(self._outputs, self._trace.trainable.values(), is_own)
        self._trace.trainable = {}
        return self._graph.trainable

    def _record(
        self,
        outputs: Sequence[Source],
        operand_of: Mapping[Ref, Ref],
        carry: Sequence[Ref],
        items: Sequence[Ref],
        history: Sequence[Ref] = (),
    ) -> list[Ref]:
        body, sites, inputs, seeds = self._trace.program(outputs, [*carry, *items, *history])
        positions = {ref: position for position, ref in enumerate(inputs)}
        at_carry, at_items, at_history = ([positions[ref] for ref in refs] for refs in (carry, items, history))
        turn = loops.Turn(body, sites, [ref.value.spec for ref in inputs], at_carry, at_items, seeds, at_history)
        # Under `capture` or another `scan` everything becomes one program, so splitting the loop would gain nothing.
        program, places = loops.whole_loop(turn, self._turns, {}, in_parts=current_watcher.get() is None)
        return self._runtime.inline(program, [operand_of.get(ref, ref) for ref in inputs], places)

    def forward(self) -> tuple[Tensor, ...]:
        variables, count = list(self._operand_of), self._count
        if not self._sources:
            return ()
        return tuple(map(wrap, self._record(self._sources, self._operand_of, variables[:count], variables[count:])))

    def backward(self, given: Sequence[Tensor | None], is_wanted: Sequence[bool]) -> list[Tensor | None]:
        """The gradients of the operands, and then of the trainable tensors."""
        runtime, count, variables = self._runtime, self._count, list(self._operand_of)
        seeded = {position for position, x in enumerate(given) if x is not None}
        wanted = [i for i, is_needed in enumerate(is_wanted[len(variables) :]) if is_needed]
        leaves = [i for i, leaf in enumerate(self._leaves) if leaf.requires_grad and (i < count or is_wanted[i])]
        while True:
            # Only what a cotangent reaches gets one, since zeros times an infinite derivative would give NaN.
            cotangents = {i: _zeros(runtime, readers.spec_of(self._outputs[i])) for i in sorted(seeded)}
            self._trace.variables.update(cotangents.values())
            with self._trace.resumed():
                pairs = [
                    (self._outputs[i], wrap(ref)) for i, ref in cotangents.items() if self._outputs[i].requires_grad
                ]
                found, terms = self._graph.pull_back(pairs, [self._leaves[i] for i in leaves], wanted)
            gradients = {i: x for i, x in zip(leaves, found, strict=True) if x is not None}
            if (reached := {i for i in gradients if i < count}) <= seeded:
                break
            seeded |= reached
        carried, stacked = [i for i in cotangents if i < count], [i for i in gradients if i >= count]
        trainable = {i: self._graph.trainable[i] for i in terms}
        totals = {i: _zeros(runtime, _values_spec(x)) for i, x in trainable.items()}
        with self._trace.resumed():
            ends = [
                _dense(runtime, gradients[i]) if i in gradients else _zeros(runtime, cotangents[i].value.spec)
                for i in carried
            ]
            for i, total in totals.items():
                parts = [_values_on(runtime, term, trainable[i], total.value.spec) for term in terms[i]]
                ends.append(reduce(partial(runtime.op, "add"), parts, total))
            ends += [_dense(runtime, gradients[i]) for i in stacked]
        results: list[Tensor | None] = [None] * len(is_wanted)
        if not ends:
            return results
        operand_of = self._operand_of | {
            cotangents[i]: _dense(runtime, x) for i, x in enumerate(given) if x is not None
        }
        outputs = [*map(self._trace.source_of, ends), *self._sources[:count]]
        carry = [*(cotangents[i] for i in carried), *totals.values()]
        items = [*variables[count:], *(ref for i, ref in cotangents.items() if i >= count)]
        refs = self._record(outputs, operand_of, carry, items, variables[:count])
        for position, ref in zip([*carried, *(len(variables) + i for i in totals), *stacked], refs, strict=True):
            x = trainable.get(position - len(variables))
            results[position] = sparse_gradient(x, wrap(ref)) if isinstance(x, SparseTensor) else wrap(ref)
        return [x if is_needed else None for x, is_needed in zip(results, is_wanted, strict=True)]


def _values_spec(x: Tensor) -> Spec:
    spec = readers.spec_of(x)
    return Spec(spec.dtype, (x.count_distinct(), *spec.dense_shape)) if isinstance(x, SparseTensor) else spec


def _dense(runtime: Runtime, x: Tensor) -> Ref:
    ref = ref_of(runtime, x)
    return runtime.op("to_dense", ref) if ref.value.spec.is_sparse else ref


def _values_on(runtime: Runtime, gradient: Tensor, x: Tensor, values: Spec) -> Ref:
    """A sparse tensor's gradient is summed as one value for each of its entries."""
    if not isinstance(x, SparseTensor):
        return _dense(runtime, gradient)
    found, own = ref_of(runtime, gradient), ref_of(runtime, x)
    if found.value.spec.is_sparse:
        zeros, ones = (
            runtime.op(
                "sparse.with_values", own, runtime.op("full", shape=values.shape, value=fill, dtype=values.dtype)
            )
            for fill in (0, 1)
        )
        # The product has no entry that `x` lacks, and the sum has all that `x` has.
        masked = runtime.op("add", runtime.op("mul", found, ones), zeros)
    else:
        masked = runtime.op("sparse_mask", found, own)
    masked.value.counted = Count(values.shape[0])
    return runtime.op("sparse.values", masked)


class _ScanFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, loop: _DeviceLoop, *operands: Tensor) -> tuple[Tensor, ...]:
        ctx.loop = loop
        ctx.set_materialize_grads(False)
        return loop.forward()

    @staticmethod
    @private.never_compiled
    def backward(ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise InvalidArgument(
                "scan: on device tensors it has only a first derivative, so create_graph must be off; "
                "within remote.fuse, a body of remote ops has them all"
            )
        return None, *ctx.loop.backward(given, ctx.needs_input_grad[1:])


@not_compiled
def scan_on_device(runtime: Runtime, arguments: LoopArguments) -> tuple[Any, Any]:
    if private.is_transformed() or private.has_dual_level():
        raise InvalidArgument(
            "scan: on device tensors it works under torch.autograd, but not torch.func or forward mode"
        )
    xs = [_on_device(runtime, x) for x in arguments.sequences]
    first = [x if is_number(x) else _on_device(runtime, x) for x in arguments.carry]

    def typed(likes: Sequence[Any], *, keeps_numbers: bool) -> list[Any]:
        return [
            x if not is_number(x) else like if keeps_numbers and is_number(like) else _on_device(runtime, x, like)
            for x, like in zip(first, likes, strict=True)
        ]

    with arguments.refusing_draws() as draws:
        likes = arguments.type_numbers(
            lambda likes: _DeviceLoop(runtime, arguments, typed(likes, keeps_numbers=True), xs).after
        )
        draws.own_seeds = {}
        loop = _DeviceLoop(runtime, arguments, typed(likes, keeps_numbers=False), xs)
        if first_seeds := draws.own_seeds:
            # Only a second iteration shows whether the body continues its generator or reseeds it.
            draws.own_seeds = {}
            _DeviceLoop(runtime, arguments, typed(likes, keeps_numbers=False), xs)
            if is_seeded_anew(first_seeds, draws.own_seeds):
                raise InvalidArgument("scan: the body makes or seeds a generator; do that ahead of the loop")
    loop.check(arguments)
    operands = [*loop.operands, *loop.find_trainable()] if torch.is_grad_enabled() else []
    is_recorded = private.is_autograd_on() and any(x.requires_grad for x in operands)
    return arguments.results(_ScanFunction.apply(loop, *operands) if is_recorded else loop.forward())
