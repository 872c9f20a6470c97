"""Finds the patterns of a program's sparse results before it runs, since JAX must know how many values each has."""

from collections.abc import Hashable, Sequence

import numpy as np

from gradwire.frontends.jax.calls import run_derived
from gradwire.local import readers
from gradwire.local.operand import Operand
from gradwire.local.pattern import Pattern
from gradwire.transforms.named_ops import NamedOp, add_op, add_program, needed_for, numbered
from gradwire.transport.connection import Connection
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir.planning import Step, plan
from gradwire_protos.ir.program import Apply, Program


def _deciding(step: Step) -> Sequence[int]:
    """The operands whose values, and not only patterns, decide the pattern of the step's sparse result."""
    name = step.node.name
    if name in ("coo", "csr"):
        return range(len(step.operands) - 1)
    drops_zeros = name == "sparse.drop_zeros" or (name.startswith("to_sparse") and not step.operands[0].is_sparse)
    return range(len(step.operands)) if drops_zeros or not isinstance(step.node, Apply) else ()


def _with_known_data(operand: Operand) -> Operand:
    """A tracer has data under `grad` alone, but not under jit or vmap, where the values become None."""
    if not readers.library_of(operand.values).is_traced:
        return operand
    data = operand.values.to_concrete_value()
    return operand.with_values(None if data is None else np.asarray(data))


def result_patterns(connection: Connection, program: Program, operands: Sequence[Operand]) -> list[Pattern | None]:
    """None for a dense result. The ops behind the sparse ones run once, with ones for the values that are unknown."""
    planned = plan(program, [operand.spec for operand in operands])
    if not any(spec.is_sparse for spec in planned.outputs):
        return [None] * len(planned.outputs)
    given = [_with_known_data(operand) for operand in operands]
    original: list[NamedOp] = []
    outputs = add_program(original, program, range(program.arity))
    without_values: set[Hashable] = {position for position, operand in enumerate(given) if operand.values is None}
    # For each sparse value whose pattern is unknown too, the op that has made it so.
    without_pattern: dict[Hashable, str] = {}
    ops: list[NamedOp] = []
    for op, step in zip(original, planned.steps, strict=True):
        is_unknown = not without_values.isdisjoint(op.operands)
        without_values.update(op.results if is_unknown else ())
        if is_unknown and any(spec.is_sparse for spec in step.results):
            causes = [without_pattern[name] for name in op.operands if name in without_pattern]
            causes += [op.node.name for at in _deciding(step) if op.operands[at] in without_values]
            without_pattern.update({name: causes[0] for name in op.results if causes})
            names = [
                add_op(ops, "full", shape=spec.shape, dtype=spec.dtype, value=1)
                if name in without_values and not spec.is_sparse
                else name
                for name, spec in zip(op.operands, step.operands, strict=True)
            ]
            op = op._replace(operands=names)
        ops.append(op)
    wanted = [name for name, spec in zip(outputs, planned.outputs, strict=True) if spec.is_sparse]
    if cause := next(filter(None, map(without_pattern.get, wanted)), None):
        raise InvalidArgument(
            f"{cause}: a traced array decides how many entries a sparse result has, which jit and vmap must know "
            "beforehand; use that result within remote.fuse and return a dense one, or build it from known indices"
        )
    found = iter(_run(connection, needed_for(ops, wanted), given, wanted))
    return [next(found).pattern if spec.is_sparse else None for spec in planned.outputs]


def _run(
    connection: Connection, ops: Sequence[NamedOp], given: Sequence[Operand], outputs: Sequence[Hashable]
) -> list[Operand]:
    read = {*outputs, *(name for op in ops for name in op.operands)}
    inputs = {
        position: x.with_values(np.ones(x.spec.values_shape, x.spec.dtype.storage)) if x.values is None else x
        for position, x in enumerate(given)
        if position in read
    }
    return run_derived(connection, numbered(list(inputs), ops, outputs), list(inputs.values()))
