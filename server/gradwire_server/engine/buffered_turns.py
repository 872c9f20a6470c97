"""Runs a loop's body of small dense ops on buffers that stay in place.

Making a view or a result takes torch longer than the arithmetic on a small tensor. With a buffer for each value, the
views are made once, and a turn is a list of calls with all their arguments bound. Each buffer has the strides that its
op gives, so the bits are those of an ordinary run.
"""

from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradwire_protos.ir.dtypes import INDEX_TYPES
from gradwire_protos.ir.op import Mixing
from gradwire_protos.ir.planning import Plan, Step
from gradwire_protos.ir.program import Apply, Scan
from gradwire_server import constants
from gradwire_server.engine import applying
from gradwire_server.engine.execution import DATA_ERRORS, Execution, Path, located
from gradwire_server.engine.routines import Instruction, Registers
from gradwire_server.kernels.movement.shaping import forward_slices
from gradwire_server.kernels.registry import computing_type
from gradwire_server.kernels.shortcuts import shortcut_of
from gradwire_server.memory import costs

Call = Callable[[], object]

_VIEWS = ("slice", "reshape", "permute", "expand")
# Where one of these has a shortcut, that is torch's function of the same name, which takes `out`.
_WITH_OUT = ("add", "sub", "mul", "div", "neg", "sqrt", "tanh", "exp", "log")


class Bound(NamedTuple):
    carry: list[Tensor]
    items: list[Tensor]
    calls: list[Call]
    ys: list[Tensor]
    # These move the body's results into the carry.
    moves: list[Call]

    def advance(self, sequences: Sequence[Tensor], ys: Sequence[Tensor], turns: range) -> None:
        items, rows = list(zip(self.items, sequences, strict=True)), list(zip(ys, self.ys, strict=True))
        calls, moves = self.calls, self.moves
        for turn in turns:
            for item, sequence in items:
                item.copy_(sequence[turn])
            for call in calls:
                call()
            for stacked, y in rows:
                stacked[turn] = y
            for move in moves:
                move()


def _direct_call(step: Step) -> Callable[..., Tensor] | None:
    """The function of torch's that the step comes to, if it takes `out`."""
    node = step.node
    assert isinstance(node, Apply)
    if node.op.mixes is not Mixing.NOTHING or not shortcut_of(step, computing_type(step, False)):
        return None
    if node.name in _WITH_OUT:
        return getattr(torch, node.name)  # type: ignore[no-any-return]
    return attrgetter(node.op.kernel)(torch) if node.op.kernel and not node.params else None


def _is_view(step: Step) -> bool:
    return step.node.name in _VIEWS and shortcut_of(step, computing_type(step, False)) is not None


def _is_plain_write(step: Step) -> bool:
    node = step.node
    if not isinstance(node, Apply) or node.name != "set_slice":
        return False
    x, part = step.operands
    return part == x._replace(shape=part.shape) and min(node.params["steps"], default=1) > 0


def _may_take_an_index(step: Step) -> bool:
    assert isinstance(step.node, Apply)
    return step.node.op.mixes is Mixing.EVERYTHING and any(x.dtype in INDEX_TYPES for x in step.operands)


def compile_body(node: Scan, body: Plan, path: Path) -> "BufferedBody | None":
    """None unless buffers would make it faster."""
    specs = [spec for step in body.steps for spec in (*step.operands, *step.results)]
    items = sum([spec.values_bytes for spec in node.split(body.inputs)[1]])
    if node.seeds or costs.of_turn(body) > costs.MOST_BUFFERED_BYTES or items > costs.of_turn(body):
        return None
    if any(spec.is_sparse for spec in specs) or any(step.inner or len(step.results) > 1 for step in body.steps):
        return None
    # These run as usual, and their results are then copied.
    others = [step for step in body.steps if not (_is_view(step) or _is_plain_write(step) or _direct_call(step))]
    # An op that takes an index may look at it again for an error's message, long after its turn.
    if any(map(_may_take_an_index, others)):
        return None
    return BufferedBody(node, body, path) if 3 * len(others) <= len(body.steps) else None


class BufferedBody:
    def __init__(self, node: Scan, body: Plan, path: Path) -> None:
        self._node, self._body, self._path = node, body, path
        self._instructions = [
            applying.compile_op(step, number, (*path, position), (), frozenset(), False, False)
            for position, (number, step) in enumerate(zip(self._results(), body.steps, strict=True))
        ]
        # For each value, the position of the last step that reads it or a view of it.
        self._last_read = dict.fromkeys(body.program.outputs, len(body.steps))
        for position, step in reversed(list(enumerate(body.steps))):
            is_view = step.node.name in _VIEWS
            until = self._last_read.get(len(body.inputs) + position, position) if is_view else position
            for number in step.node.inputs:
                self._last_read[number] = max(self._last_read.get(number, 0), until)

    def _results(self) -> range:
        return range(len(self._body.inputs), len(self._body.inputs) + len(self._body.steps))

    def bind(self, execution: Execution, carry: Sequence[Tensor], others: Sequence[Any]) -> Bound | None:
        """Runs one turn to see where each value lies. None if that could change from turn to turn."""
        count, moving = len(carry), len(carry) + self._node.sequences
        registers: Registers = [*carry, *others, *[None] * len(self._body.steps)]
        if not all(x.is_contiguous() for x in registers[:moving]):
            return None
        registers[:moving] = [x.clone() for x in registers[:moving]]
        # The values that fill a buffer of ours, unlike constants and views.
        owners = set(range(moving))
        calls: list[Call] = []
        for position in range(len(self._body.steps)):
            if (more := self._bind_step(execution, registers, position, owners)) is None:
                return None
            calls += more
        outputs = [registers[number] for number in self._body.program.outputs]
        if not all(x.is_contiguous() for x in outputs[:count]):
            return None
        buffers = registers[:count]
        for buffer, first in zip(buffers, carry, strict=True):
            buffer.copy_(first)
        return Bound(buffers, registers[count:moving], calls, outputs[count:], _moves(buffers, outputs[:count]))

    def _bind_step(
        self, execution: Execution, registers: Registers, position: int, owners: set[int]
    ) -> list[Call] | None:
        step, number = self._body.steps[position], self._results()[position]
        assert isinstance(step.node, Apply)
        run = partial(_located, self._instructions[position], (*self._path, position), step, execution, registers)
        run()
        result, operands = registers[number], [registers[each] for each in step.node.inputs]
        if _is_view(step) and _shares_memory(result, operands[0]):
            return []
        buffer = registers[number] = result.clone()
        if buffer.stride() != result.stride():
            return None
        owners.add(number)
        # Nothing reads these again in this turn, so the step may write over them.
        spent = [registers[x] for x in step.node.inputs if x in owners and self._last_read[x] == position]
        if _is_plain_write(step):
            (x, part), (slices, _) = operands, forward_slices(**step.node.params)
            if spent and spent[0] is x and not _shares_memory(x, part):
                registers[number] = x.copy_(buffer)
                return [partial(x[slices].copy_, part)]
            return [partial(buffer.copy_, x), partial(buffer[slices].copy_, part)]
        if function := _direct_call(step):
            operands = [x if isinstance(x, Tensor) else constants.real_on_host(x, buffer.dtype) for x in operands]
            for x in spent:
                is_alike = (x.shape, x.stride()) == (buffer.shape, buffer.stride())
                # A buffer that is still in the processor's cache is faster.
                if is_alike and all(other is x or not _shares_memory(x, other) for other in operands):
                    buffer = registers[number] = x.copy_(buffer)
                    break
            return [partial(function, *operands, out=buffer)]
        return [partial(_copying, run, registers, number, buffer)]


def _located(instruction: Instruction, path: Path, step: Step, execution: Execution, registers: Registers) -> None:
    try:
        instruction(execution, registers)
    except DATA_ERRORS as error:
        raise located(path, step, error) from None


def _copying(run: Call, registers: Registers, number: int, buffer: Tensor) -> None:
    run()
    registers[number] = buffer.copy_(registers[number])


def _shares_memory(x: Tensor, y: Tensor) -> bool:
    return x.untyped_storage().data_ptr() == y.untyped_storage().data_ptr()


def _moves(carry: Sequence[Tensor], results: Sequence[Tensor]) -> list[Call]:
    """A result that lies in a buffer of the carry is set aside first, since another move may overwrite it."""
    blocks = {x.untyped_storage().data_ptr() for x in carry}
    first: list[Call] = []
    then: list[Call] = []
    for buffer, result in zip(carry, results, strict=True):
        if result is buffer:
            continue
        if result.untyped_storage().data_ptr() in blocks:
            aside = torch.empty_like(result)
            first.append(partial(aside.copy_, result))
            result = aside
        then.append(partial(buffer.copy_, result))
    return first + then
