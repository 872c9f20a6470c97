"""A program's ops with names for their values, so that they can be moved, added and left out."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from gradwire.graph import records, sites
from gradwire.graph.sites import Site
from gradwire_protos.ir.program import Apply, Node, Program
from gradwire_protos.ops import OPS


class NamedOp(NamedTuple):
    """A node whose values have names, which become numbers once it is known which program it belongs to."""

    node: Node
    operands: Sequence[Hashable]
    results: Sequence[Hashable]
    site: Site


def numbered(inputs: Sequence[Hashable], ops: Sequence[NamedOp], outputs: Sequence[Hashable]) -> Program:
    numbers = {name: number for number, name in enumerate([*inputs, *(x for op in ops for x in op.results)])}
    nodes = [op.node.with_inputs(tuple([numbers[name] for name in op.operands])) for op in ops]
    return Program(len(inputs), tuple(nodes), tuple([numbers[name] for name in outputs]))


def add_op(ops: list[NamedOp], name: str, *operands: Hashable, **attributes: Any) -> Hashable:
    """Gives the name of the op's result."""
    ops.append(NamedOp(Apply(OPS[name], (), OPS[name].bind(attributes)), operands, [object()], sites.caller()))
    return ops[-1].results[0]


def needed_for(ops: Sequence[NamedOp], outputs: Sequence[Hashable]) -> list[NamedOp]:
    return records.needed_for(ops, outputs)  # type: ignore[arg-type, return-value]


def add_program(ops: list[NamedOp], program: Program, inputs: Sequence[Hashable]) -> list[Hashable]:
    """Gives the names of its outputs."""
    names, site = list(inputs), sites.caller()
    for node in program.nodes:
        results = [object() for _ in range(node.result_count)]
        ops.append(NamedOp(node, [names[number] for number in node.inputs], results, site))
        names += results
    return [names[number] for number in program.outputs]
