"""Our client writes every op as a `NamedOp`, but other callers may use an op's own field in `Node`."""

from random import Random

import pytest

from gradwire_protos.ir import dtypes
from gradwire_protos.ops import OPS
from gradwire_protos.v1.program_pb2 import Node, Program
from gradwire_protos.wire import arguments, programs
from tests.memory.programs import program_of

BY_FIELD = {name.replace(".", "_"): op for name, op in OPS.items()}
FIELDS = {field.name for field in Node.DESCRIPTOR.oneofs_by_name["op"].fields} - {"vjp", "scan", "named", "remembered"}


@pytest.mark.parametrize("field", sorted(FIELDS))
def test_an_ops_own_field_means_the_same_as_its_name(field):
    op = BY_FIELD[field]
    program, _ = program_of(Random(0), [op], dtypes.COMPLEX64 if field == "fft_c2r" else dtypes.FLOAT32)
    message = Program()
    programs.write_program(message, program)
    assert programs.read_program(message, program.arity) == program

    node, own = program.nodes[-1], getattr(message.nodes[-1], field)
    arguments.write_fields(op, own, node.params)
    for _ in node.inputs[len(op.operands) - 1 :] if op.is_variadic else ():
        getattr(own, op.operands[-1]).add()
    for operand, number in zip(arguments.operand_fields(op, own), node.inputs, strict=True):
        operand.ref = number
    assert message.nodes[-1].WhichOneof("op") == field
    assert programs.read_program(message, program.arity) == program
