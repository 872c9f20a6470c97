"""Programs: ops joined by numbered values. A single op is a program of one node, and so is a gradient."""

from collections.abc import Sequence
from typing import NamedTuple

from gradwire_protos.ops import Op
from gradwire_protos.wire.signatures import Params


class Apply(NamedTuple):
    op: Op
    inputs: tuple[int, ...]
    params: Params
    prefer_double: bool = False


class Vjp(NamedTuple):
    """The gradients of a program. Fields mean what they do in program.proto."""

    program: "Program"
    inputs: tuple[int, ...]
    wanted: tuple[int, ...]
    seeded: tuple[int, ...]
    saved: tuple[int, ...] = ()
    with_outputs: bool = False


Node = Apply | Vjp


class Program(NamedTuple):
    arity: int
    nodes: tuple[Node, ...]
    outputs: tuple[int, ...]

    def sole_node(self) -> Node | None:
        """The node that this program is nothing more than, if there is one."""
        if len(self.nodes) != 1:
            return None
        node = self.nodes[0]
        is_whole = node.inputs == tuple(range(self.arity)) and self.outputs == _results(node, self.arity)
        return node if is_whole else None


def result_count(node: Node) -> int:
    if isinstance(node, Vjp):
        return len(node.wanted) + (len(node.program.outputs) if node.with_outputs else 0)
    # An op that has an optional saved result gives it last.
    saving = node.op.saving_params
    return 2 if saving and saving.items() <= node.params.items() else 1


def _results(node: Node, first: int) -> tuple[int, ...]:
    return tuple(range(first, first + result_count(node)))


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
    """The outputs that the program's backward takes, and which spare it running forward again."""
    node = program.sole_node()
    if isinstance(node, Apply) and all(output < len(program.outputs) for output in node.op.saves):
        return node.op.saves
    return ()


def read_by_backward(program: Program, wanted: Sequence[int], saved: tuple[int, ...]) -> set[int]:
    """The inputs whose values the wanted gradients depend on."""
    node = program.sole_node()
    if isinstance(node, Apply) and node.op.reads is not None and saved == node.op.saves:
        return {read for operand in wanted for read in node.op.reads.get(operand, ())}
    return read_by_forward(program)


def read_by_forward(program: Program) -> set[int]:
    """The inputs whose values the program needs."""
    read = set(program.outputs)
    for node in program.nodes:
        if isinstance(node, Vjp) and not node.with_outputs:
            read.update(node.inputs[i] for i in read_by_backward(node.program, node.wanted, node.saved))
            read.update(node.inputs[node.program.arity :])
        else:
            read.update(node.inputs)
    return {value for value in read if value < program.arity}
