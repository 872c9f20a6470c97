"""Recorded ops, and the program that gives some of their results."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from gradwire.graph.sites import Site
from gradwire.graph.values import Value
from gradwire_protos.ir.op import Entries
from gradwire_protos.ir.planning import plan_step
from gradwire_protos.ir.program import Apply, Node, Program
from gradwire_protos.ir.spec import Spec


class Record(NamedTuple):
    # Its `inputs` are empty until it is given a place in a program.
    node: Node
    operands: Sequence[Value]
    results: Sequence[Value]
    site: Site
    # Of the results.
    nbytes: int


@lru_cache(4096)
def _result_specs(node: Node, operands: tuple[Spec, ...]) -> tuple[tuple[Spec, ...], int]:
    results = plan_step(node, operands).results
    return results, sum(spec.values_bytes for spec in results)


def new_record(node: Node, operands: Sequence[Value], site: Site) -> Record:
    """Raises if the op does not take these operands."""
    specs, nbytes = _result_specs(node, tuple([operand.spec for operand in operands]))
    results = [Value(spec) for spec in specs]
    for result in results:
        result.site, result.is_pending = site, True
        if result.spec.is_sparse and isinstance(node, Apply) and node.op.entries is not Entries.NEW:
            _pass_on_pattern(operands, result, node.op.entries)
    return Record(node, operands, results, site, nbytes)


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


def to_program(
    records: Sequence[Record], outputs: Sequence[Value], required: Sequence[Value] = ()
) -> tuple[Program, tuple[Value, ...]]:
    """The program, and its inputs in order of first use. The `required` values are inputs even if unused."""
    made = [result for record in records for result in record.results]
    is_made = set(made).__contains__
    used = [operand for record in records for operand in record.operands]
    inputs = tuple([value for value in dict.fromkeys((*used, *outputs, *required)) if not is_made(value)])
    number_of = {value: number for number, value in enumerate((*inputs, *made))}.__getitem__
    nodes = tuple([record.node.with_inputs(tuple(map(number_of, record.operands))) for record in records])
    return Program(len(inputs), nodes, tuple(map(number_of, outputs))), inputs
