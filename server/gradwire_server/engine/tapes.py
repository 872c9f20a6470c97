"""Spares a recurrent layer's gradient from running the layer again, where both are steps of one program.

The layer leaves a tape, which is autograd's graph of it, in a register of its own. The gradient's step reads that.
"""

from gradwire_protos.ir.planning import Plan
from gradwire_protos.ir.program import Apply, Vjp
from gradwire_server.engine.applying import context_maker
from gradwire_server.engine.differentiation import or_zeros
from gradwire_server.engine.execution import Execution
from gradwire_server.engine.routines import Instruction, Registers
from gradwire_server.kernels.nn import recurrent
from gradwire_server.kernels.registry import computing_type
from gradwire_server.torch_types import TORCH, cast


class Tapes:
    """Those of a plan. Their registers follow those of its values."""

    def __init__(self, plan: Plan, *, is_outermost: bool) -> None:
        self._steps, self._pairs = plan.steps, recurrent.taped_steps(plan) if is_outermost else {}
        first = len(plan.inputs) + sum([len(step.results) for step in plan.steps])
        # By the position of the step that reads each tape.
        self._registers = {reader: number for number, reader in enumerate(self._pairs.values(), first)}

    def __len__(self) -> int:
        return len(self._pairs)

    def finished_by(self, position: int) -> list[int]:
        """The registers that nothing needs once this step has run."""
        return [self._registers[position]] if position in self._registers else []

    def instead_of(self, usual: Instruction, position: int, results: slice) -> Instruction:
        """The instruction of the step at this position. Without a tape, that is the `usual` one."""
        if position in self._pairs:
            return self._recording(position, results)
        return self._reading(usual, position, results) if position in self._registers else usual

    def _recording(self, position: int, results: slice) -> Instruction:
        step, reader = self._steps[position], self._pairs[position]
        layer, gradient = step.node, self._steps[reader].node
        assert isinstance(layer, Apply) and isinstance(gradient, Vjp)
        dtype, register = computing_type(step, is_differentiated=True), self._registers[reader]
        make_context = context_maker(step, (position,), dtype, wanted=gradient.wanted)

        def instruction(execution: Execution, registers: Registers) -> None:
            operands = [registers[number] for number in layer.inputs]
            registers[register] = tape = recurrent.taped(make_context(execution), *operands, **layer.params)
            registers[results] = [cast(x.detach(), TORCH[step.results[0].dtype]) for x in tape.results]

        return instruction

    def _reading(self, usual: Instruction, position: int, results: slice) -> Instruction:
        node, register = self._steps[position].node, self._registers[position]
        assert isinstance(node, Vjp)
        cotangents = dict(zip(node.seeded, node.inputs[-len(node.seeded) :], strict=True))

        def instruction(execution: Execution, registers: Registers) -> None:
            if (tape := registers[register]) is None:
                # The layer has failed, and the gradient is to fail in the same way.
                return usual(execution, registers)
            found = tape.gradients({at: registers[number] for at, number in cotangents.items()})
            registers[results] = [or_zeros(*pair) for pair in zip(found, tape.variables, strict=True)]

        return instruction
