"""The ways in which a program can be cut into tiles that run apart, along dims that its ops mix at most nearby."""

from collections.abc import Iterator
from typing import NamedTuple

from gradwire_protos.ir.op import Mixing
from gradwire_protos.ir.planning import Plan, Step
from gradwire_protos.ir.program import Apply, Vjp

Dims = tuple[int | None, ...]


class Cut(NamedTuple):
    """The dim that is cut in each input and output.

    An input with None goes whole into every tile. An output with None is the sum of the tiles' outputs.
    """

    inputs: Dims
    outputs: Dims
    # A tile runs with this many more positions on each side, whose results are dropped.
    margin: int = 0
    # Whether a margin beyond one end comes from the other end. Otherwise a tile stops at the ends.
    wraps: bool = False


def cuts_of(plan: Plan) -> list[Cut]:
    if any(spec.is_sparse for spec in (*plan.inputs, *plan.outputs)):
        return []
    node = plan.program.sole_node()
    if isinstance(node, Vjp) and (inner := plan.steps[0].inner):
        cuts = [_of_gradient(node, cut) for cut in cuts_of(inner)]
        # A sum over tiles would count their margins twice.
        return [cut for cut in cuts if not (cut.margin and None in cut.outputs)]
    dims = range(plan.outputs[0].ndim if plan.outputs else 0)
    return [cut for dim in dims if (cut := _following(plan, dim))]


def _of_gradient(node: Vjp, cut: Cut) -> Cut:
    """A cotangent is cut as its result is, and a gradient as its operand is.

    A gradient needs the results within a margin, and those need the operands within another.
    """
    inputs = (*cut.inputs, *(cut.outputs[position] for position in (*node.saved, *node.seeded)))
    gradients = tuple(cut.inputs[position] for position in node.wanted)
    return Cut(inputs, cut.outputs + gradients if node.with_outputs else gradients, 2 * cut.margin, cut.wraps)


def _following(plan: Plan, dim: int) -> Cut | None:
    """Follows a dim of the outputs back to the inputs. There is no cut if a value would be needed in two ways."""
    found: dict[int, int | None] = dict.fromkeys(plan.program.outputs, dim)
    margins, wraps = dict.fromkeys(found, 0), set()
    end = plan.program.arity + sum(len(step.results) for step in plan.steps)
    for step in reversed(plan.steps):
        results = [value for value in range(end - len(step.results), end) if value in found]
        wanted = {found[value] for value in results}
        end -= len(step.results)
        if not wanted:
            continue
        operands = _operand_dims(step, wanted.pop())
        if wanted or operands is None:
            return None
        reach, edge = _reach(step, found[results[0]])
        wraps |= {edge == "wrap"} if reach else set()
        for value, operand_dim in zip(step.node.inputs, operands, strict=True):
            if found.setdefault(value, operand_dim) != operand_dim:
                return None
            margins[value] = max(margins.get(value, 0), reach + max(map(margins.__getitem__, results)))
    inputs = tuple(map(found.get, range(plan.program.arity)))
    cut = Cut(inputs, (dim,) * len(plan.outputs), max(margins.values()), True in wraps)
    is_sound = len(wraps) <= 1 and len(set(_lengths(plan, cut))) == 1
    return cut if is_sound and any(each is not None for each in inputs) else None


def _reach(step: Step, dim: int | None) -> tuple[int, str]:
    """How far along a dim a result looks to either side, and what it finds beyond the ends."""
    if dim is None or not isinstance(step.node, Apply) or step.node.op.mixes is not Mixing.NEIGHBOURS:
        return 0, ""
    params = step.node.params
    before = params["size"][dim] // 2 + (params["origin"][dim] if params["origin"] else 0)
    return max(before, params["size"][dim] - 1 - before), params["mode"]


def _lengths(plan: Plan, cut: Cut) -> Iterator[int]:
    for spec, dim in zip((*plan.inputs, *plan.outputs), (*cut.inputs, *cut.outputs), strict=True):
        if dim is not None:
            yield spec.shape[dim] if dim < spec.ndim else -1


def _operand_dims(step: Step, dim: int | None) -> Dims | None:
    """For a dim of the step's results, that of each operand. None if the op mixes it."""
    if dim is None:
        return (None,) * len(step.operands)
    node, result = step.node, step.results[0]
    is_dense = not any(spec.is_sparse for spec in (*step.operands, *step.results))
    if not (isinstance(node, Apply) and is_dense and dim < result.ndim) or node.op.mixes is Mixing.EVERYTHING:
        return None
    if node.op.mixes is Mixing.NEIGHBOURS:
        return (dim,)
    if node.op.mixes is Mixing.NOTHING:
        from_end = dim - result.ndim
        return tuple(
            x.ndim + from_end if x.ndim >= -from_end and x.shape[from_end] != 1 else None for x in step.operands
        )
    x, *others = step.operands
    named = node.params["dim"] if isinstance(node.params["dim"], tuple) else (node.params["dim"],)
    mixed = {each % max(x.ndim, 1) for each in named} or set(range(x.ndim))
    is_dropped = node.op.mixes is Mixing.REDUCED_DIMS and not node.params["keepdim"]
    sources = [None] * sum(other.ndim for other in others) + [
        None if each in mixed else each for each in range(x.ndim) if not (is_dropped and each in mixed)
    ]
    return None if sources[dim] is None else (sources[dim], *[None] * len(others))
