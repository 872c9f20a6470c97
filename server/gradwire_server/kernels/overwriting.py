"""Which operands a step's results may be written over, as far as specs tell.

The compiler and the prediction both go by this. Whether anything else holds an operand shows only as the step runs.
"""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

import torch

from gradwire_protos.ir.op import Mixing
from gradwire_protos.ir.planning import Step
from gradwire_protos.ir.program import Apply
from gradwire_server.kernels.registry import KERNELS, computing_type
from gradwire_server.kernels.usage import Sizes
from gradwire_server.torch_types import TORCH

# Below this, the checks cost more than the memory.
SMALLEST_BYTES = 64 << 10
# The same for the mean of the tensors in a list.
_SMALLEST_MEAN_BYTES = 16 << 10


def candidates(step: Step, finished: Sequence[int], computed_in: torch.dtype) -> tuple[int, ...]:
    """The values that the step is the last to read, and that are just like its result."""
    result = step.results[0]
    if len(step.results) > 1 or any(spec.is_sparse for spec in (result, *step.operands)):
        return ()
    assert isinstance(step.node, Apply)
    patches = KERNELS[step.node.name].patches
    if result.values_bytes < SMALLEST_BYTES or not (patches or computed_in == TORCH[result.dtype]):
        return ()
    pairs = list(zip(step.node.inputs, step.operands, strict=True))[: 1 if patches else None]
    # Only an op that works value by value can read a tensor in a second role while it overwrites it.
    may_repeat = step.node.op.mixes is Mixing.NOTHING
    fitting = [value for value, spec in pairs if value in finished and spec == result]
    return tuple([value for value in fitting if may_repeat or step.node.inputs.count(value) == 1])


def overwritable(step: Step, finished: Sequence[int]) -> tuple[int, ...]:
    """The positions of the operands that the kernel could update in place, and that nothing reads afterwards."""
    assert isinstance(step.node, Apply)
    if not (updates := KERNELS[step.node.name].updates):
        return ()
    if step.node.name == "foreach" and fmean([x.values_bytes for x in step.results]) < _SMALLEST_MEAN_BYTES:
        return ()
    inputs, uses, ending = step.node.inputs, Counter(step.node.inputs), set(finished)
    positions = updates(step.node.params, len(inputs))
    return tuple([position for position in positions if inputs[position] in ending and uses[inputs[position]] == 1])


def promised(step: Step, finished: Sequence[int]) -> dict[int, tuple[int, ...]]:
    """By their positions, the results that will take over an operand, each with the values that it could be given.

    That holds outside autograd, if nothing else holds one of those values, and it and the `deciding` ones are in
    row-major order. The result is then in that order too, whether it takes one over or not.
    """
    node = step.node
    if not isinstance(node, Apply) or max([x.values_bytes for x in step.results]) < SMALLEST_BYTES:
        return {}
    kernel, computed_in = KERNELS[node.name], computing_type(step, False)
    if kernel.in_place is None or not kernel.in_place(Sizes(step, (), computed_in)):
        return {}
    if kernel.updates:
        large = [i for i in overwritable(step, finished) if step.results[i].values_bytes >= SMALLEST_BYTES]
        return {position: (node.inputs[position],) for position in large}
    return {0: values} if (values := candidates(step, finished, computed_in)) else {}


def deciding(step: Step) -> Sequence[int]:
    """The values whose strides decide those of a new result, which must not differ from those of an overwritten one."""
    assert isinstance(step.node, Apply)
    kernel = KERNELS[step.node.name]
    if kernel.updates or kernel.patches or step.node.op.mixes is not Mixing.NOTHING:
        return ()
    # torch goes by the first operand that has an order for two dims, and one of the result's shape has it for all.
    is_first_enough = kernel.keeps_order and step.operands[0].shape == step.results[0].shape
    return step.node.inputs[: 1 if is_first_enough else None]
