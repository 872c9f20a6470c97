"""Compiles one op: its kernel, the conversions of its operands, and the memory that its results may take over."""

from collections.abc import Callable, Iterable, Sequence, Set
from functools import partial
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.dtypes import Number
from gradwire_protos.ir.gathering import gatherer
from gradwire_protos.ir.planning import Step
from gradwire_protos.ir.program import Apply
from gradwire_protos.ir.spec import Layout, Spec
from gradwire_server import constants
from gradwire_server.engine import reuse, threads
from gradwire_server.engine.execution import Execution, Path, located
from gradwire_server.engine.routines import Instruction, Registers
from gradwire_server.kernels import KERNELS, overwriting
from gradwire_server.kernels.registry import Context, Kernel, computing_type
from gradwire_server.kernels.shortcuts import shortcut_of, untracked_shortcut_of
from gradwire_server.sparse.tensor import Sparse, Value, coalesced, map_values, values_of
from gradwire_server.torch_types import TORCH, cast

Conversion = Callable[[Any, torch.device], Value]

_type_and_shape = attrgetter("dtype", "shape")


def context_maker(
    step: Step, path: Path, dtype: torch.dtype, *, graph_only: bool = False, wanted: tuple[int, ...] = ()
) -> Callable[..., Context]:
    """It takes the execution, and optionally the fields that follow that."""
    explain = partial(located, path, step)
    return partial(Context, step.operands, step.results[0], step.results, dtype, graph_only, wanted, explain)


def compile_op(
    step: Step,
    first: int,
    path: Path,
    donated: Sequence[int],
    temporaries: Set[int],
    is_differentiated: bool,
    graph_only: bool,
) -> Instruction:
    """`first` is the register of its first result. The `donated` registers hold values that it is the last to read.

    Nothing else can reach the `temporaries`.
    """
    assert isinstance(step.node, Apply)
    computed_in = computing_type(step, is_differentiated)
    reusable, overwritable = overwriting.candidates(step, donated, computed_in), overwriting.overwritable(step, donated)
    call = None
    if not (reusable or overwritable or is_differentiated):
        call = untracked_shortcut_of(step, computed_in, temporaries)
    if not reusable and (call := call or shortcut_of(step, computed_in)):
        return threads.limited(_calling(call, step, first, computed_in), step)
    # The prediction follows the reuse of memory only among a program's outermost steps.
    in_place = frozenset(overwriting.promised(step, donated) if len(path) == 1 else ())
    instruction = _running_kernel(step, first, path, computed_in, graph_only, reusable, overwritable, in_place)
    return threads.limited(instruction, step)


def _running_kernel(
    step: Step,
    first: int,
    path: Path,
    computed_in: torch.dtype,
    graph_only: bool,
    reusable: Sequence[int],
    overwritable: Sequence[int],
    in_place: frozenset[int],
) -> Instruction:
    """The last three are from `overwriting`: its `candidates`, `overwritable` and `promised`."""
    assert isinstance(step.node, Apply)
    kernel, inputs, spec = KERNELS[step.node.name], step.node.inputs, step.results[0]
    forward = partial(kernel.forward, **step.node.params) if step.node.params else kernel.forward
    make_context = context_maker(step, path, computed_in, graph_only=graph_only)
    conversions = [(i, each) for i, x in enumerate(step.operands) for each in _conversions(x, kernel, computed_in)]
    dtype, shape = TORCH[spec.dtype] if len(step.results) == 1 and not spec.is_sparse else None, spec.shape
    strides_follow = overwriting.deciding(step)
    results, gather = slice(first, first + len(step.results)), gatherer(inputs)
    is_dense = not any(x.is_sparse for x in step.results)
    promised = [(TORCH[x.dtype], x.shape) for x in step.results]

    def instruction(execution: Execution, registers: Registers) -> None:
        # What nothing else holds is found first, since the list of operands will hold everything.
        if overwritable:
            context = make_context(execution, None, reuse.unshared(registers, inputs, overwritable))
        elif reusable and kernel.patches:
            context = make_context(execution, reuse.donated_operand(registers, inputs[0]))
        elif reusable:
            context = make_context(execution, reuse.donated_buffer(registers, reusable, strides_follow))
        else:
            context = make_context(execution)
        if in_place and context.out is None and (missed := in_place - context.donated):
            execution.reserve_results(path[0], [first + position for position in missed])
        operands: Any = gather(registers)
        if conversions:
            operands = list(operands)
            for position, convert in conversions:
                operands[position] = convert(operands[position], execution.device)
        if context.donated:
            # Some of torch's fused kernels write without counting it, which would leave derived forms in force.
            torch.autograd.graph.increment_version([operands[position] for position in context.donated])
        result = forward(context, *operands)
        if in_place:
            _check_in_place(step, context, operands, result, in_place)
        if type(result) is Tensor and result.dtype is dtype and result.shape == shape:
            registers[first] = result
        elif is_dense and isinstance(result, tuple) and list(map(_type_and_shape, result)) == promised:
            registers[results] = result
        else:
            registers[results] = _as_promised(step, result if isinstance(result, tuple) else (result,))

    return instruction


def _check_in_place(step: Step, context: Context, operands: Sequence[Any], result: Any, promised: Set[int]) -> None:
    """Admission has taken the kernel's word, so a kernel that breaks it must not go unnoticed."""
    pairs = [(operands[position], result[position]) for position in promised & context.donated]
    if context.out is not None and context.out.is_contiguous():
        pairs.append((context.out, result))
    if any(given.data_ptr() != written.data_ptr() for given, written in pairs):
        raise RuntimeError(f"{step.node.name} made a new tensor, but its kernel promised to work in place")


def _calling(call: Callable[..., Any], step: Step, first: int, dtype: torch.dtype) -> Instruction:
    inputs, is_number = step.node.inputs, [x.layout is Layout.SCALAR for x in step.operands]
    x, y, gather = inputs[0], inputs[-1], gatherer(inputs)
    results = slice(first, first + len(step.results))

    def of_one(execution: Execution, registers: Registers) -> None:
        registers[first] = call(registers[x])

    def of_two(execution: Execution, registers: Registers) -> None:
        registers[first] = call(registers[x], registers[y])

    def of_a_number_and_one(execution: Execution, registers: Registers) -> None:
        registers[first] = call(constants.real_on_host(registers[x], dtype), registers[y])

    def of_one_and_a_number(execution: Execution, registers: Registers) -> None:
        registers[first] = call(registers[x], constants.real_on_host(registers[y], dtype))

    def of_several(execution: Execution, registers: Registers) -> None:
        registers[first] = call(*gather(registers))

    def to_several(execution: Execution, registers: Registers) -> None:
        registers[results] = call(*gather(registers))

    if len(step.results) > 1:
        return to_several
    if any(is_number):
        return of_a_number_and_one if is_number[0] else of_one_and_a_number
    return {1: of_one, 2: of_two}.get(len(inputs), of_several)


def _conversions(operand: Spec, kernel: Kernel, dtype: torch.dtype) -> list[Conversion]:
    if operand.layout is Layout.SCALAR:
        return [] if kernel.takes_numbers else [partial(_number_as_tensor, dtype, kernel.promotes)]
    conversions: list[Conversion] = [lambda x, device: coalesced(x)] if operand.is_sparse else []
    own = TORCH[operand.dtype]
    # An op such as abs takes a complex operand to a real result.
    if kernel.promotes and own != dtype and (dtype.is_complex or not own.is_complex):
        conversions.append(lambda x, device: _cast_value(x, dtype))
    return conversions


def _number_as_tensor(dtype: torch.dtype, promotes: bool, number: Number, device: torch.device) -> Tensor:
    """In the type that the kernel would convert it to, unless the kernel is to judge a number that this cannot hold."""
    own = TORCH[dtypes.of_number(number)]
    if dtype.is_floating_point or dtype.is_complex or dtype is torch.bool:
        is_held = torch.can_cast(own, dtype)
    else:
        is_held = isinstance(number, int) and torch.iinfo(dtype).min <= number <= torch.iinfo(dtype).max
    return constants.on_device(number, dtype if promotes or is_held else own, device)


def _cast_value(value: Value, dtype: torch.dtype) -> Value:
    return value if values_of(value).dtype == dtype else map_values(value, partial(cast, dtype=dtype))


def _as_promised(step: Step, results: Iterable[Value]) -> list[Value]:
    """The results in the types of the op's rule."""
    promised = []
    for result, spec in zip(results, step.results, strict=True):
        if result.shape != spec.shape or isinstance(result, Sparse) != spec.is_sparse:
            raise RuntimeError(f"{step.node.name} gave shape {tuple(result.shape)}, but its rule promised {spec}")
        promised.append(_cast_value(result, TORCH[spec.dtype]))
    return promised
