"""A compiled plan, and the loop that runs one."""

from collections.abc import Callable
from typing import Any, NamedTuple

from gradwire_protos.errors import Error, LimitExceeded
from gradwire_protos.ir.planning import Plan
from gradwire_server.engine.execution import DATA_ERRORS, Execution, Path, located
from gradwire_server.memory.prediction import Footprint
from gradwire_server.sparse.tensor import coalesced

# One for each of a program's values, by its number: a tensor, a `Sparse` or a Python number, or None while it has none.
Registers = list[Any]
# Runs one step, from the registers of its operands to those of its results.
Instruction = Callable[[Execution, Registers], None]


class Routine(NamedTuple):
    plan: Plan
    # For each step: its instruction, and the registers that nothing needs afterwards.
    steps: tuple[tuple[Instruction, tuple[int, ...]], ...]
    # One None for each register that is not an input.
    empty_registers: tuple[None, ...]
    path: Path
    is_short: bool
    # Takes the positions of the inputs that the call may free.
    footprint: Callable[[frozenset[int]], Footprint]

    def run(self, execution: Execution, registers: Registers, errors: list[Error] | None = None) -> list[Any]:
        """The outputs. `registers` starts as the inputs. With `errors`, only the steps that depend on one fail."""
        registers += self.empty_registers
        steps = self.plan.steps
        # Within a Vjp, autograd may still hold whatever a step made. A Scan returns its body's claims itself.
        claims = {} if self.path else execution.claims
        for position, (instruction, finished) in enumerate(self.steps):
            if not (errors and any(registers[number] is None for number in steps[position].node.inputs)):
                try:
                    if claims:
                        execution.move_to(position)
                    instruction(execution, registers)
                except (*DATA_ERRORS, LimitExceeded) as error:
                    if errors is None or isinstance(error, LimitExceeded):
                        raise located((*self.path, position), steps[position], error) from None
                    # Its traceback would keep the step's tensors alive.
                    errors.append(located((*self.path, position), steps[position], error).with_traceback(None))
            for number in finished:
                registers[number] = None
                if claims:
                    execution.claimed -= claims.pop(number, 0)
        return [coalesced(registers[number]) for number in self.plan.program.outputs]
