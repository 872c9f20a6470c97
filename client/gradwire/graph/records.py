"""Recorded ops, and the program that gives some of their results."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import count, islice
from operator import attrgetter
from typing import Any, NamedTuple

from gradwire.graph.refs import Ref
from gradwire.graph.sites import Site
from gradwire.graph.values import Failed, Value
from gradwire_protos.ir.op import Entries
from gradwire_protos.ir.planning import bytes_written, plan_step
from gradwire_protos.ir.program import Apply, Node, Program
from gradwire_protos.ir.spec import Layout, Spec


@dataclass(frozen=True, slots=True, eq=False)
class Signature:
    """All that follows from a node and the specs of its operands. Equal ones are nearly always one object."""

    # Its `inputs` are empty until it is given a place in a program.
    node: "Node | Block"
    results: tuple[Spec, ...]
    result_bytes: int
    # What it counts for against the limits on a program's nodes, inputs and outputs.
    weight: int
    # Whether a sparse result has the entries of its operand, in place or moved.
    keeps_entries: bool
    serial: int = field(default_factory=count().__next__)


class Block(NamedTuple):
    """Ops that are recorded as one. Its values are numbered as a program's are."""

    arity: int
    signatures: tuple[Signature, ...]
    # For each op, the numbers of its operands.
    inputs: tuple[tuple[int, ...], ...]
    outputs: tuple[int, ...]
    # Without these, each op has the site of the block's record.
    sites: tuple[Site, ...] = ()


@dataclass(slots=True, eq=False)
class Record:
    signature: Signature
    operands: Sequence[Value]
    results: Sequence[Value]
    site: Site

    @property
    def node(self) -> Node:
        """For a record that is no block."""
        return self.signature.node  # type: ignore[return-value]


@lru_cache(4096)
def signature_of(node: Node, *operands: Spec) -> Signature:
    """Raises if the op does not take these operands."""
    results = (step := plan_step(node, operands)).results
    keeps_entries = isinstance(node, Apply) and node.op.entries is not Entries.NEW and results[0].is_sparse
    # The spec of a sparse result only bounds its entries, and in a loop that bound soon says nothing.
    nbytes = bytes_written(step)
    return Signature(node, results, nbytes, max(node.length, len(results), len(operands) // 2), keeps_entries)


VALUE_OF = attrgetter("value")
SPEC_OF = attrgetter("value.spec")


def record_of(signature: Signature, refs: Sequence[Ref], site: Site) -> Record:
    # Every op comes this way, and up to Python 3.11 each comprehension would cost a call.
    operands, results = list(map(VALUE_OF, refs)), []
    for spec in signature.results:
        results.append(Value(spec, site))
    if signature.keeps_entries:
        assert isinstance(signature.node, Apply)
        _pass_on_pattern(operands, results[0], signature.node.op.entries)
    return Record(signature, operands, results, site)


def new_record(node: Node, refs: Sequence[Ref], site: Site) -> Record:
    return record_of(signature_of(node, *map(SPEC_OF, refs)), refs, site)


def _pass_on_pattern(operands: Sequence[Value], result: Value, entries: Entries) -> None:
    sparse = [operand for operand in operands if operand.spec.is_sparse]
    if [operand.spec.sparse_dim for operand in sparse] == [result.spec.sparse_dim]:
        result.counted = sparse[0].counted
        result.pattern = sparse[0].pattern if entries is Entries.KEPT else None


def needed_for(records: Sequence[Record], values: Iterable[Value]) -> list[Record]:
    """The records that these values depend on, in their order."""
    needed, found = set(values), []
    for record in reversed(records):
        if not needed.isdisjoint(record.results):
            needed.update(record.operands)
            found.append(record)
    return found[::-1]


def fail_dependants(records: Iterable[Record]) -> None:
    """If an operand has failed, so do the results."""
    for record in records:
        if failed := next((value.state for value in record.operands if type(value.state) is Failed), None):
            for result in record.results:
                result.state = failed


def to_program(
    records: Sequence[Record], outputs: Sequence[Value], required: Sequence[Value] = (), *, shares_numbers: bool = True
) -> tuple[Program, tuple[Value, ...]]:
    """The program, and its inputs in order of first use. The `required` values are inputs even if unused.

    Without `shares_numbers`, each use of a number is an input, so the program is the same whichever are equal.
    """
    made = [result for record in records for result in record.results]
    is_made = set(made).__contains__
    used: list[Any] = [operand for record in records for operand in record.operands]
    if not shares_numbers:
        used = [(x, at) if x.spec.layout is Layout.SCALAR else x for at, x in enumerate(used)]
    inputs = [each for each in dict.fromkeys((*used, *outputs, *required)) if not is_made(each)]
    number_of = {each: number for number, each in enumerate((*inputs, *made))}.__getitem__
    numbers = map(number_of, used)
    nodes = tuple([record.node.with_inputs(tuple(islice(numbers, len(record.operands)))) for record in records])
    values = tuple([each[0] if type(each) is tuple else each for each in inputs])
    return Program(len(inputs), nodes, tuple(map(number_of, outputs))), values
