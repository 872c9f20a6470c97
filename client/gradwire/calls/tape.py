"""What a forward call leaves behind for its backward call, with or without torch."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from gradwire.calls.exchange import exchange
from gradwire.local import dense, readers
from gradwire.local.library import Home
from gradwire.local.operand import Operand
from gradwire.transport.connection import Connection
from gradwire.transport.handles import Handle
from gradwire_protos.ir.planning import plan
from gradwire_protos.ir.program import Program, gradient_of, program_of, read_by_backward, saved_outputs
from gradwire_protos.ir.spec import Layout, Spec

# A smaller operand is cheaper to send again than to keep.
_KEPT_FROM_BYTES = 16 << 10


def _inputs_behind(program: Program, specs: Sequence[Spec]) -> list[frozenset[int]]:
    """For each output, the inputs to which its gradient may flow."""
    behind = [frozenset([position]) for position in range(program.arity)]
    for step in plan(program, specs).steps:
        sources = frozenset[int]().union(*[behind[value] for value in step.node.inputs])
        behind += [
            sources if spec.dtype.is_inexact and step.node.passes_gradient else frozenset() for spec in step.results
        ]
    return [behind[output] for output in program.outputs]


@lru_cache(64)
def _study(
    program: Program, specs: tuple[Spec, ...], wanted: tuple[int, ...]
) -> tuple[Program, tuple[int, ...], set[int], list[frozenset[int]]]:
    """The program to run, the results that backward takes, the inputs that it reads, and those behind each output."""
    if node := program.sole_node():
        program = program_of(node.saving())
    saved = saved_outputs(program)
    return program, saved, read_by_backward(program, wanted, saved), _inputs_behind(program, specs)


_gradient_of = lru_cache(64)(gradient_of)


def _has_autograd(operand: Operand) -> bool:
    """Such a library keeps the values that backward reads, and notices if they change."""
    return readers.library_of(operand.values).run_recorded is not None


class Tape:
    """Holds no tensor of torch's and no handle, since autograd must be free to drop those after backward."""

    def __init__(
        self, connection: Connection, program: Program, operands: Sequence[Operand], wanted: Sequence[int]
    ) -> None:
        self.connection = connection
        self.wanted = wanted
        specs = tuple([operand.spec for operand in operands])
        self.program, self.saved, self.read, self.sources = _study(program, specs, tuple(wanted))

    def forward(self, operands: Sequence[Operand], home: Home) -> tuple[list[Operand], list[Handle | None]]:
        """The results, which may end with some that only backward needs, and each operand's place in the cache."""
        offered = [
            operand.with_values(operand.values, self.connection.new_handle())
            if self._is_worth_keeping(position, operand)
            else operand
            for position, operand in enumerate(operands)
        ]
        results = exchange(self.connection, self.program, offered, home)
        self.operands = [self._remembered(position, operand) for position, operand in enumerate(operands)]
        self.results = [result.with_values(None) for result in results]
        return results, [operand.handle for operand in offered]

    def left_to_caller(self, operands: Sequence[Operand]) -> list[int]:
        """The operands that backward reads and the tape has not copied, which it must be given as `read_values`."""
        return [position for position in self.read if _has_autograd(operands[position])]

    def _is_worth_keeping(self, position: int, operand: Operand) -> bool:
        if operand.pattern is None and position not in self.read:
            return False
        # Under any other policy, backward would mostly reach a replica that has nothing.
        if operand.handle or operand.values is None or self.connection.target.balance != "sticky":
            return False
        resent = sum(part.nbytes for part in operand.index) + (operand.values.nbytes if position in self.read else 0)
        return bool(resent >= _KEPT_FROM_BYTES)

    def _remembered(self, position: int, operand: Operand) -> Operand:
        if operand.is_pin or operand.spec.layout is Layout.SCALAR:
            return operand
        is_ours_to_copy = position in self.read and not _has_autograd(operand)
        return operand.with_values(dense.snapshot(operand.values) if is_ours_to_copy else None)

    def backward(
        self,
        wanted: Sequence[int],
        cotangents: Mapping[int, Any],
        *,
        handles: Sequence[Handle | None],
        read_values: Mapping[int, Any],
        saved_values: Sequence[Any],
    ) -> tuple[Program, list[Operand]]:
        """The call that gives the wanted gradients."""
        operands = [
            operand
            if operand.is_pin
            else operand.with_values(read_values.get(position, operand.values), handles[position])
            for position, operand in enumerate(self.operands)
        ]
        for position, values in (*zip(self.saved, saved_values, strict=True), *cotangents.items()):
            spec = self.results[position].spec
            operands.append(Operand(spec.values_spec() if spec.is_sparse else spec, values))
        return _gradient_of(self.program, tuple(wanted), tuple(cotangents), self.saved), operands
