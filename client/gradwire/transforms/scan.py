"""`scan` by tracing: the body runs on placeholders, and the loop joins the enclosing trace or the runtime, or is sent.

Device tensors take torch's own ops, so a loop on them is recorded by `frontends/torch/device/scan.py`.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from gradwire.containers import to_caller
from gradwire.graph import sites
from gradwire.graph.recorder import Recorder
from gradwire.graph.refs import Ref
from gradwire.graph.symbolic import Symbolic
from gradwire.local import dense, readers
from gradwire.local.operand import Kind, Operand, joint_kind
from gradwire.local.torch_modes import not_compiled
from gradwire.transforms import loops
from gradwire.transforms.dispatch import Dispatcher, has_symbolic_parts, refs_in, runtime_behind
from gradwire.transforms.loop_arguments import LoopArguments, is_number, refuse_write_to_item
from gradwire.transforms.trace import Input, Trace
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.dtypes import BFLOAT16, DType, Number
from gradwire_protos.ir.spec import Spec


def _as_operand(number: Number, dtype: DType) -> Operand:
    if dtypes.of_number(number).category > dtype.category:
        raise InvalidArgument(f"scan: a carry is {number!r}, but the body returns {dtype} for it")
    if dtype is BFLOAT16:
        return Operand(Spec(dtype, ()), dense.rounded(np.array(number, np.float32), dtype))
    return Operand(Spec(dtype, ()), np.array(number, dtype.storage))


class _TracedTurn:
    """The body's variables in a trace, and the inputs that each takes its values from."""

    def __init__(self, trace: Trace, loop: LoopArguments, typed: Sequence[Any], *, keeps_numbers: bool) -> None:
        self.trace = trace
        self.sources: dict[Input, Input] = {}
        tensors = {id(x): trace.add_input(x) for x in (*loop.carry, *loop.sequences) if not is_number(x)}
        self._home = joint_kind(each.placeholder._kind for each in tensors.values()).home
        self.carry: list[Any] = []
        for x, like in zip(loop.carry, typed, strict=True):
            if not is_number(x):
                self.carry.append(self._variable(tensors[id(x)], tensors[id(x)].value.spec))
            else:
                self.carry.append(like if keeps_numbers and is_number(like) else self._number(x, like))
        self.items = [self._item(tensors[id(x)]) for x in loop.sequences]

    def _variable(self, source: Input, spec: Spec, like: Symbolic | None = None) -> Symbolic:
        variable = self.trace.add_variable(spec, source.placeholder if like is None else like)
        self.sources[variable] = source
        return variable.placeholder

    def _item(self, source: Input) -> Symbolic:
        whole = source.value.spec
        item = self._variable(source, Spec(whole.dtype, whole.shape[1:]))
        item._kind, item._is_scalar = item._kind._replace(is_matrix=False), not item.shape
        return item

    def _number(self, number: Number, like: Any) -> Symbolic:
        dtype = dtypes.of_number(like) if is_number(like) else readers.spec_of(like).dtype
        source = self.trace.add_input(_as_operand(number, dtype))
        home = like._kind.home if isinstance(like, Symbolic) else self._home
        made = self._variable(source, source.value.spec, self.trace.wrap(source.placeholder._ref(), Kind(home)))
        made._is_scalar = True
        return made

    def result(self, x: Any, carry: Spec | None = None) -> Symbolic:
        if not is_number(x):
            return self.trace.lift(x)
        dtype = dtypes.of_number(x)
        return self.trace.lift(
            _as_operand(x, carry.dtype if carry and carry.dtype.category >= dtype.category else dtype)
        )


def _try_turn(dispatcher: Dispatcher, loop: LoopArguments, typed: list[Any]) -> list[Any]:
    with dispatcher.new_trace((loop.carry, loop.sequences)).active() as trace:
        turn = _TracedTurn(trace, loop, typed, keeps_numbers=True)
        after, _ = loop.call(turn.carry, turn.items)
    trace.finish(())
    return after


@not_compiled
def scan(dispatcher: Dispatcher, loop: LoopArguments) -> tuple[Any, Any]:
    if not dispatcher.trace() and any(map(has_symbolic_parts, loop.carry)):
        # Assembling such a carry adds a node ahead of the loop.
        return dispatcher.call_fused(scan, (dispatcher, loop), {})  # type: ignore[no-any-return]
    with loop.refusing_draws():
        typed = loop.type_numbers(partial(_try_turn, dispatcher, loop))
        with dispatcher.new_trace((loop.carry, loop.sequences)).active() as trace:
            turn = _TracedTurn(trace, loop, typed, keeps_numbers=False)
            variables = list(turn.sources)
            before = [each.value.spec for each in variables[: len(loop.carry)]]
            after, ys = loop.call(turn.carry, turn.items)
            outputs = [*map(turn.result, after, before), *map(turn.result, ys)]
            refs = [output._ref() for output in outputs]
    if any(item._cell.version for item in turn.items):
        raise refuse_write_to_item()
    loop.check_carry(before, [ref.value.spec for ref in refs[: len(after)]])
    counts = {each: _count_entries(turn.sources[each]) for each in variables if each.value.spec.is_sparse}
    body, inputs, places = trace.finish(refs, variables)
    if not outputs:
        return loop.results(())
    positions = {each: position for position, each in enumerate(inputs)}
    at, operands = [positions[each] for each in variables], [turn.sources.get(each, each) for each in inputs]
    runtime = None if trace.parent else runtime_behind(operands)
    program, located = loops.whole_loop(
        loops.Turn(body, places, [each.value.spec for each in inputs], at[: len(after)], at[len(after) :]),
        loop.turns,
        {positions[each]: count for each, count in counts.items()},
        in_parts=runtime is not None,
    )
    if recorder := trace.parent or runtime:
        given = refs_in(runtime, operands) if runtime else [each.outer for each in operands if each.outer]
        results = recorder.in_gradient_mode(recorder.inline(program, given, located))
        return loop.results(list(map(partial(_wrapped, recorder), results, outputs)))
    home = joint_kind(each.kind for each in (*operands, *variables)).home
    with sites.located(located):
        found = dispatcher.run(program, [each.operand for each in operands if each.operand], home)
    return loop.results([to_caller(x, _kind_of(x.spec, like).at(home)) for x, like in zip(found, outputs, strict=True)])


def _count_entries(source: Input) -> int:
    counted = source.outer or source.operand
    assert counted is not None
    return counted.count_distinct()


def _kind_of(spec: Spec, like: Symbolic) -> Kind:
    return like._kind if spec.shape == like.shape else like._kind._replace(is_matrix=False)


def _wrapped(recorder: Recorder, ref: Ref, like: Symbolic) -> Symbolic:
    made = recorder.wrap_like(ref, like)
    made._kind, made._cell.strides = _kind_of(ref.value.spec, like), None
    made._is_scalar = like._is_scalar and not made.shape
    return made
