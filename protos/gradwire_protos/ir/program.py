"""Programs: ops joined by numbered values. A single op is a program of one node, and so is a gradient.

A node is an `Apply`, a `Vjp` or a `Scan`. They have the same methods, so few places need to tell them apart.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from gradwire_protos.ir.attributes import Params
from gradwire_protos.ir.op import Op

T = TypeVar("T")


class Apply(NamedTuple):
    op: Op
    inputs: tuple[int, ...]
    params: Params
    prefer_double: bool = False

    @property
    def name(self) -> str:
        return self.op.name

    @property
    def result_count(self) -> int:
        return self.op.result_count(self.params)

    @property
    def length(self) -> int:
        """What the node counts for against the limit on a program's length."""
        return 1

    @property
    def order(self) -> int:
        """How many derivatives deep the node is."""
        return 0

    @property
    def passes_gradient(self) -> bool:
        return self.op.differentiable

    def with_inputs(self, inputs: tuple[int, ...]) -> "Apply":
        return Apply(self.op, inputs, self.params, self.prefer_double)

    def read_inputs(self) -> Sequence[int]:
        """The inputs whose values the node needs, and not only their specs and patterns."""
        return self.inputs

    def saving(self) -> "Apply":
        """This node with any further results that its backward takes."""
        wanted = self.op.saving_params
        return self._replace(params=Params.of({**self.params, **wanted})) if wanted else self

    def saved_results(self) -> tuple[int, ...]:
        """The results that backward takes, and which spare it running forward again."""
        return self.op.saves if all(result < self.result_count for result in self.op.saves) else ()

    def read_by_gradients(self, wanted: Sequence[int], saved: tuple[int, ...]) -> Sequence[int]:
        """The inputs whose values the gradients of the wanted operands need."""
        if self.op.reads is None or saved != self.op.saves:
            return self.inputs
        return [self.inputs[read] for operand in wanted for read in self.op.reads.get(operand, ())]


class Vjp(NamedTuple):
    """The gradients of a program. Fields mean what they do in program.proto, and methods what they do in `Apply`."""

    program: "Program"
    inputs: tuple[int, ...]
    wanted: tuple[int, ...]
    seeded: tuple[int, ...]
    saved: tuple[int, ...] = ()
    with_outputs: bool = False

    @property
    def name(self) -> str:
        return "vjp"

    @property
    def result_count(self) -> int:
        return len(self.wanted) + (len(self.program.outputs) if self.with_outputs else 0)

    @property
    def length(self) -> int:
        return 1 + self.program.length

    @property
    def order(self) -> int:
        return 1 + self.program.order

    @property
    def passes_gradient(self) -> bool:
        return True

    def with_inputs(self, inputs: tuple[int, ...]) -> "Vjp":
        return self._replace(inputs=inputs)

    def read_inputs(self) -> Sequence[int]:
        if self.with_outputs:
            return self.inputs
        read = read_by_backward(self.program, self.wanted, self.saved)
        return [*(self.inputs[position] for position in read), *self.inputs[self.program.arity :]]

    def saving(self) -> "Vjp":
        return self

    def saved_results(self) -> tuple[int, ...]:
        return ()

    def read_by_gradients(self, wanted: Sequence[int], saved: tuple[int, ...]) -> Sequence[int]:
        return self.read_inputs()


class Scan(NamedTuple):
    """A loop over a program. Fields mean what they do in program.proto, and methods what they do in `Apply`."""

    program: "Program"
    inputs: tuple[int, ...]
    turns: int
    carries: int
    sequences: int = 0
    seeds: int = 0
    first_turn: int = 0
    history: "Scan | None" = None

    @property
    def name(self) -> str:
        return "scan"

    @property
    def result_count(self) -> int:
        return len(self.program.outputs)

    @property
    def length(self) -> int:
        """The body counts twice, since it may be compiled both to run and to be differentiated. That bounds nesting."""
        return 1 + (self.program.length + self.history.length if self.history else 2 * self.program.length)

    @property
    def order(self) -> int:
        return max(self.program.order, self.history.order if self.history else 0)

    @property
    def passes_gradient(self) -> bool:
        return True

    def with_inputs(self, inputs: tuple[int, ...]) -> "Scan":
        return self._replace(inputs=inputs)

    def read_inputs(self) -> Sequence[int]:
        return self.inputs

    def saving(self) -> "Scan":
        return self

    def saved_results(self) -> tuple[int, ...]:
        return ()

    def read_by_gradients(self, wanted: Sequence[int], saved: tuple[int, ...]) -> Sequence[int]:
        return self.inputs

    def split(self, operands: Sequence[T]) -> tuple[list[T], list[T], list[T], list[T]]:
        """Anything that has an item for each operand, as the carry, the sequences, the seeds and the constants."""
        items, seeds = list(operands), self.carries + self.sequences
        constants = seeds + self.seeds
        return items[: self.carries], items[self.carries : seeds], items[seeds:constants], items[constants:]


Node = Apply | Vjp | Scan


class Program(NamedTuple):
    arity: int
    nodes: tuple[Node, ...]
    outputs: tuple[int, ...]

    @property
    def length(self) -> int:
        return sum([node.length for node in self.nodes])

    @property
    def order(self) -> int:
        return max([node.order for node in self.nodes], default=0)

    def sole_node(self) -> Node | None:
        """The node that this program is nothing more than, if there is one."""
        if len(self.nodes) != 1:
            return None
        node = self.nodes[0]
        is_whole = node.inputs == tuple(range(self.arity)) and self.outputs == _results(node, self.arity)
        return node if is_whole else None


def _results(node: Node, first: int) -> tuple[int, ...]:
    return tuple(range(first, first + node.result_count))


def program_of(node: Node) -> Program:
    return Program(len(node.inputs), (node,), _results(node, len(node.inputs)))


def gradient_of(
    program: Program,
    wanted: Sequence[int],
    seeded: Sequence[int],
    saved: Sequence[int] = (),
    with_outputs: bool = False,
) -> Program:
    """The program whose inputs are those of `program`, then its saved results, then the cotangents."""
    inputs = tuple(range(program.arity + len(saved) + len(seeded)))
    return program_of(Vjp(program, inputs, tuple(wanted), tuple(seeded), tuple(saved), with_outputs))


def saved_outputs(program: Program) -> tuple[int, ...]:
    """The outputs that the program's backward takes. Only a lone op has any."""
    node = program.sole_node()
    return node.saved_results() if node else ()


def read_by_backward(program: Program, wanted: Sequence[int], saved: tuple[int, ...]) -> set[int]:
    """The inputs whose values the wanted gradients depend on."""
    node = program.sole_node()
    return set(node.read_by_gradients(wanted, saved)) if node else read_by_forward(program)


def read_by_forward(program: Program) -> set[int]:
    """The inputs whose values the program needs."""
    read = set(program.outputs).union(*[node.read_inputs() for node in program.nodes])
    return {value for value in read if value < program.arity}
