"""From the program of one turn to that of the whole loop. It does not matter what recorded the turn."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from gradwire.graph import sites
from gradwire.graph.sites import Site
from gradwire.runtime.backlog import MOST_RESULT_BYTES
from gradwire.transforms.named_ops import NamedOp, add_op, needed_for, numbered
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir.op import Entries
from gradwire_protos.ir.planning import Plan, bytes_per_turn, plan
from gradwire_protos.ir.program import Apply, Program, Scan
from gradwire_protos.ir.spec import Spec

_MOST_PARTS = 1000
# On operands that all have one pattern, these give that pattern.
_ENTRY_BY_ENTRY = ("add", "sub", "mul")


class Turn(NamedTuple):
    """The outputs of `program` are the next carry, and then the items to stack."""

    program: Program
    sites: Sequence[Site]
    specs: Sequence[Spec]
    # Positions among the inputs. All others are constants.
    carry: Sequence[int]
    items: Sequence[int]
    seeds: Sequence[int] = ()
    # For a gradient's loop, which runs backwards: the carry of the loop that it follows. The last outputs advance that.
    history: Sequence[int] = ()


def whole_loop(
    turn: Turn, turns: int, entry_counts: dict[int, int], *, in_parts: bool
) -> tuple[Program, Sequence[Site]]:
    """Its inputs are the turn's, but with the first carry, and whole sequences in place of their items.

    `entry_counts` has the number of entries of each sparse carry, by its position. Only its values are carried.
    With `in_parts`, a long loop is several nodes, between which the recording can be cut and checkpoints taken.
    """
    body, planned = turn.program, plan(turn.program, turn.specs)
    before: list[NamedOp] = []
    within: list[NamedOp] = []
    names: list[Hashable] = [object() if position in turn.carry else position for position in range(body.arity)]
    carry, first = [names[position] for position in turn.carry], list[Hashable](turn.carry)
    for at, position in enumerate(turn.carry):
        if position in entry_counts:
            _check_pattern_is_kept(planned, position, body.outputs[at])
            first[at] = add_op(before, "sparse.values", position, count=entry_counts[position])
            names[position] = add_op(within, "sparse.with_values", position, carry[at])
    varying = {*carry, *(names[position] for position in (*turn.carry, *turn.items, *turn.seeds, *turn.history))}
    for node, site in zip(body.nodes, turn.sites, strict=True):
        op = NamedOp(
            node, [names[number] for number in node.inputs], [object() for _ in range(node.result_count)], site
        )
        names += op.results
        # What is the same at every turn runs once, ahead of the loop.
        if turns and varying.isdisjoint(op.operands):
            before.append(op)
        else:
            within.append(op)
            varying.update(op.results)
    outputs = [names[number] for number in body.outputs]
    for at, position in enumerate(turn.carry):
        if position in entry_counts:
            outputs[at] = add_op(within, "sparse.values", outputs[at], count=entry_counts[position])
    varying.update(name for op in within for name in op.results)
    read = dict.fromkeys([*(name for op in within for name in op.operands), *outputs])
    constants = [*turn.history, *(name for name in read if name not in varying)]
    count, others = len(outputs) - len(turn.history), [*turn.items, *turn.seeds, *constants]
    own = needed_for(within, outputs[:count])
    scan = Scan(
        numbered([*carry, *others], own, outputs[:count]), (), turns, len(carry), len(turn.items), len(turn.seeds)
    )
    if turn.history:
        scan = scan._replace(history=_history(turn, scan, others, needed_for(within, outputs[count:]), outputs[count:]))
    whole = NamedOp(scan, [*first, *others], (), sites.caller([op.site for op in own]))
    in_parts = in_parts and not turn.history
    size = max(-(-MOST_RESULT_BYTES // bytes_per_turn(planned)), -(-turns // _MOST_PARTS)) if in_parts else turns
    results = _add_parts(before, whole, size, [turn.specs[position] for position in turn.items])
    for at, position in enumerate(turn.carry):
        if position in entry_counts:
            results[at] = add_op(before, "sparse.with_values", position, results[at])
    return numbered(range(body.arity), before, results), [op.site for op in before]


def _history(
    turn: Turn, scan: Scan, others: Sequence[Hashable], ops: Sequence[NamedOp], outputs: list[Hashable]
) -> Scan:
    """`others` are the operands of `scan` that follow its carry."""
    read = {*outputs, *(name for op in ops for name in op.operands)}
    inputs = [*turn.history, *(name for name in others if name in read and name not in turn.history)]
    positions = {name: position for position, name in enumerate(others, scan.carries)}
    counts = len(turn.history), len(read.intersection(turn.items)), len(read.intersection(turn.seeds))
    return Scan(numbered(inputs, ops, outputs), tuple([positions[name] for name in inputs]), scan.turns, *counts)


def _add_parts(ops: list[NamedOp], whole: NamedOp, size: int, items: Sequence[Spec]) -> list[Hashable]:
    """Adds the loop as nodes of at most `size` turns. Gives the names of its results."""
    scan = whole.node
    assert isinstance(scan, Scan)
    carry, sequences, seeds, constants = scan.split(whole.operands)
    stacks = []
    for start in range(0, scan.turns, size) if scan.turns > size else (0,):
        count, rows = min(size, scan.turns - start), sequences
        if count < scan.turns:
            rows = [
                add_op(
                    ops, "slice", x, starts=(start, *[0] * s.ndim), counts=(count, *s.shape), steps=(1,) * (s.ndim + 1)
                )
                for x, s in zip(sequences, items, strict=True)
            ]
        results: list[Hashable] = [object() for _ in range(scan.result_count)]
        part = scan._replace(turns=count, first_turn=start if seeds else 0)
        ops.append(NamedOp(part, [*carry, *rows, *seeds, *constants], results, whole.site))
        carry = results[: scan.carries]
        stacks.append(results[scan.carries :])
    return [*carry, *[add_op(ops, "cat", *ys, dim=0) if ys[1:] else ys[0] for ys in zip(*stacks, strict=True)]]


def _check_pattern_is_kept(body: Plan, carry: int, output: int) -> None:
    alike, number = {carry}, len(body.inputs)
    for step in body.steps:
        node, result = step.node, step.results[0]
        sparse = [each for each, spec in zip(node.inputs, step.operands, strict=True) if spec.is_sparse]
        if isinstance(node, Apply) and sparse and alike.issuperset(sparse):
            is_kept = node.op.entries is Entries.KEPT or (node.name in _ENTRY_BY_ENTRY and len(sparse) == 2)
            if is_kept and result.is_sparse and result.sparse_shape == body.inputs[carry].sparse_shape:
                alike.add(number)
        number += len(step.results)
    if output not in alike:
        raise InvalidArgument(
            f"scan: the body may change which entries a sparse carry ({body.inputs[carry]}) stores; "
            "give the carry its new values by sparse.with_values, or carry a dense tensor"
        )
