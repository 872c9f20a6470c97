"""A program as a function of dense arrays, and the programs for its derivatives and for a batch of its calls."""

from collections.abc import Hashable, Sequence
from typing import Any

import jax
import numpy as np

from gradwire.calls.exchange import exchange
from gradwire.frontends.jax.arrays import narrowed
from gradwire.graph import sites
from gradwire.local import numpy_library
from gradwire.local.operand import Operand
from gradwire.transforms import loops
from gradwire.transforms.named_ops import NamedOp, add_op, add_program, numbered
from gradwire.transport.connection import Connection
from gradwire_protos.errors import Error
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.indices import Array
from gradwire_protos.ir.planning import plan
from gradwire_protos.ir.program import Program, Vjp, gradient_of, program_of, read_by_forward
from gradwire_protos.ir.spec import Layout, Spec

_native_type = numpy_library.LIBRARY.native_type


def run_derived(connection: Connection, program: Program, operands: Sequence[Operand]) -> list[Operand]:
    """Runs a program whose nodes may differ from those that the caller traced, so an error must not point at one."""
    try:
        return exchange(connection, program, operands, numpy_library.HOME)
    except Error as error:
        error.node_path = ()
        raise


class Call:
    """Its arguments are the values of the operands at `slots`. Any other operand that has no values is zeros.

    It keeps nothing from one run to the next that the server could lose. All its outputs are dense.
    """

    def __init__(
        self, connection: Connection, program: Program, operands: Sequence[Operand], slots: Sequence[int]
    ) -> None:
        self.connection, self.program, self.operands, self.slots = connection, program, operands, slots
        self.outputs = plan(program, [operand.spec for operand in operands]).outputs
        self.result_types = [jax.dtypes.canonicalize_dtype(_native_type(spec.dtype)) for spec in self.outputs]
        self._read = read_by_forward(program)
        # For the result of `adjoint`: the call that it is the adjoint of.
        self.adjoint_of: Call | None = None

    def __repr__(self) -> str:
        return f"<{', '.join(dict.fromkeys(node.name for node in self.program.nodes))}>"

    def reads(self, argument: int) -> bool:
        return self.slots[argument] in self._read

    def run(self, *arguments: Any) -> list[Array]:
        """It uses nothing of JAX's, which may be waiting for it on the threads that it would need."""
        given = dict(zip(self.slots, arguments, strict=True))
        operands = [self._filled(position, given.get(position)) for position in range(self.program.arity)]
        results = run_derived(self.connection, self.program, operands)
        return [narrowed(result.values, dtype) for result, dtype in zip(results, self.result_types, strict=True)]

    def _filled(self, position: int, argument: Any) -> Operand:
        operand = self.operands[position]
        if position not in self._read:
            return operand if operand.handle or operand.spec.layout is Layout.SCALAR else operand.with_values(None)
        if operand.values is not None:
            return operand
        # An earlier result may have been narrowed to 32 bits.
        dtype = _native_type(operand.spec.dtype)
        if argument is None:
            return operand.with_values(np.zeros(operand.spec.values_shape, dtype))
        return operand.with_values(np.asarray(argument, dtype))

    def with_arguments(self, kept: Sequence[int]) -> "Call":
        """The same call with only the `kept` arguments. The others become zeros."""
        return Call(self.connection, self.program, self.operands, [self.slots[argument] for argument in kept])

    def saving(self) -> "Call":
        """The same, with any further outputs that its gradient takes."""
        node = self.program.sole_node()
        return Call(self.connection, program_of(node.saving()), self.operands, self.slots) if node else self

    def gradient(self, wanted: Sequence[int], seeded: Sequence[int], saved: Sequence[int] = ()) -> "Call":
        """Of the `wanted` arguments, as torch has it. It takes these arguments, `saved` outputs and cotangents."""
        program = gradient_of(self.program, [self.slots[argument] for argument in wanted], seeded, saved)
        operands = [*self.operands, *(Operand(self.outputs[output], None) for output in (*saved, *seeded))]
        return Call(self.connection, program, operands, [*self.slots, *range(self.program.arity, program.arity)])

    def with_seeds(self, fixed: int, kept: Sequence[int]) -> "Call":
        """For a `gradient`, whose cotangents follow its first `fixed` arguments: the same with only some of those.

        Zeros would not do for the others, since zero times an infinite slope is NaN.
        """
        node = self.program.sole_node()
        assert isinstance(node, Vjp)
        first = self.program.arity - len(node.seeded)
        program = gradient_of(node.program, node.wanted, [node.seeded[seed] for seed in kept], node.saved)
        operands = [*self.operands[:first], *(self.operands[first + seed] for seed in kept)]
        return Call(self.connection, program, operands, [*self.slots[:fixed], *range(first, program.arity)])

    def adjoint(self, fixed: int) -> "Call":
        """For a call that is linear in all but its first `fixed` arguments. It takes those, and one for each output.

        A linear function's gradient is the same everywhere, so it is taken at zero.
        """
        count, outputs = len(self.slots), range(len(self.outputs))
        gradient = self.gradient(range(fixed, count), outputs)
        adjoint = gradient.with_arguments([*range(fixed), *range(count, len(gradient.slots))])
        adjoint.adjoint_of = self
        return adjoint

    def batched(self, size: int, mapped: Sequence[int]) -> "Call":
        """One loop on the server, over a new first dim of the `mapped` arguments."""
        operands, slots, specs = list(self.operands), list(self.slots), [operand.spec for operand in self.operands]
        ops: list[NamedOp] = []
        inputs: list[Hashable] = list(range(len(operands)))
        for argument in mapped:
            slot = slots[argument]
            item = specs[slot].values_spec()
            stack = Operand(Spec(item.dtype, (size, *item.shape)), None)
            if specs[slot].is_sparse:
                # Only dense tensors can be stacked, so the operand stays as a pattern, and its values come apart.
                specs[slot] = specs[slot].with_dtype(dtypes.BOOL)
                operands[slot] = Operand(specs[slot], None, pattern=operands[slot].pattern)
                slots[argument] = len(operands)
                inputs[slot] = add_op(ops, "sparse.with_values", slot, len(operands))
                operands.append(stack)
                specs.append(item)
            else:
                operands[slot] = stack
        body = numbered(range(len(operands)), ops, add_program(ops, self.program, inputs))
        turn = loops.Turn(body, [sites.caller()] * len(ops), specs, (), [slots[argument] for argument in mapped])
        return Call(self.connection, loops.whole_loop(turn, size, {}, in_parts=False)[0], operands, slots)
