"""Programs of our own ops on device tensors, as nodes of torch's autograd.

Sparse ops and `remote.*` calls come this way, so their gradients are ours: on the pattern, and of any order.
"""

import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any

import torch
from torch import Tensor

from gradwire.frontends.torch.device import private
from gradwire.frontends.torch.device.entries import Entries
from gradwire.frontends.torch.device.recording import node_of, ref_of, runtime_among
from gradwire.frontends.torch.device.tensor import DeviceTensor, SparseTensor, wrap, wrap_as_csc
from gradwire.graph import sites
from gradwire.graph.refs import Ref
from gradwire.runtime.runtime import Runtime
from gradwire_protos.ir.program import Program, gradient_of, program_of, read_by_backward
from gradwire_protos.ir.spec import Layout, Spec


def _record(runtime: Runtime, program: Program, operands: Sequence[Any], as_csc: bool) -> tuple[Tensor, ...]:
    refs = [ref_of(runtime, x) for x in operands]
    if node := program.sole_node():
        results = runtime.record(node.with_inputs(()), refs, sites.caller())
        return tuple([(wrap_as_csc if as_csc and x.value.spec.layout is Layout.CSR else wrap)(x) for x in results])
    return tuple(map(wrap, runtime.inline(program, refs, [sites.caller()] * len(program.nodes))))


def _unread_operand(runtime: Runtime, spec: Spec) -> Ref:
    """Stands for a dense operand of which backward needs only the shape and type. It takes no memory."""
    return runtime.op("expand", runtime.op("full", dtype=spec.dtype), shape=spec.shape)


def _require_unwritten(entries: Entries | None, version: int) -> None:
    if entries is not None:
        # A write to `values()` reaches the cell's version only once the tensor has been reassembled.
        entries._ref()
        if entries._cell.version != version:
            raise RuntimeError(
                "a sparse tensor needed for gradient computation has been modified by an inplace operation"
            )


def loops_over_batches(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Lets a Function's `backward` take batched cotangents, as from `jacobian(vectorize=True)`, one at a time."""

    @wraps(backward)
    def each(ctx: Any, *given: Any) -> Any:
        batches = [None if x is None or isinstance(x, DeviceTensor) else private.unbatched(x) for x in given]
        if not any(batches):
            return backward(ctx, *given)
        first, wrap_batch = next(filter(None, batches))
        with private.outside_transforms():
            items = [
                backward(ctx, *[batch[0][at] if batch else x for x, batch in zip(given, batches, strict=True)])
                for at in range(len(first))
            ]
            stacked = [None if found[0] is None else torch.stack(found) for found in zip(*items, strict=True)]
        return tuple([None if x is None else wrap_batch(x) for x in stacked])

    return private.never_compiled(each)


class _ProgramCall(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, runtime: Runtime, program: Program, as_csc: bool, *operands: Any) -> tuple[Tensor, ...]:
        wanted = [position for position, is_needed in enumerate(ctx.needs_input_grad[3:]) if is_needed]
        refs = [ref_of(runtime, x) for x in operands]
        read = read_by_backward(program, wanted, ())
        read |= {position for position in wanted if isinstance(operands[position], SparseTensor)}
        ctx.saved = [i for i, x in enumerate(operands) if isinstance(x, Tensor) and i in read]
        ctx.save_for_backward(*[operands[position] for position in ctx.saved])
        # A CSR tensor shares its values with its transpose, but not the counter by which torch notices a write.
        held = [operands[i]._held for i in ctx.saved if isinstance(operands[i], SparseTensor)]
        ctx.versions = [(weakref.ref(entries), entries._cell.version) for entries in held]
        # Of the other operands, backward needs the pattern of a sparse one, and only the spec of a dense one.
        ctx.others = {
            i: ref.value.spec if ref.value.spec.layout is Layout.DENSE and i not in read else ref
            for i, ref in enumerate(refs)
            if i not in ctx.saved
        }
        ctx.runtime, ctx.program, ctx.wanted = runtime, program, wanted
        ctx.set_materialize_grads(False)
        results = _record(runtime, program, refs, as_csc)
        ctx.patterns = {i: x.detach() for i, x in enumerate(results) if isinstance(x, SparseTensor)}
        return results

    @staticmethod
    @loops_over_batches
    def backward(ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        runtime, program = ctx.runtime, ctx.program
        found: list[Tensor | None] = [None] * program.arity
        cotangents = {i: _on_pattern(each, ctx.patterns.get(i)) for i, each in enumerate(given) if each is not None}
        if not cotangents:
            return None, None, None, *found
        known = {**ctx.others, **dict(zip(ctx.saved, ctx.saved_tensors, strict=True))}
        for entries, version in ctx.versions:
            _require_unwritten(entries(), version)
        operands: list[Any] = [
            _unread_operand(runtime, x) if isinstance(x := known[i], Spec) else x for i in range(program.arity)
        ]
        sparse = [position for position in ctx.wanted if isinstance(operands[position], SparseTensor)]
        for position in sparse:
            if not (x := operands[position])._held._ref().has_exact_spec():
                operands[position] = call("sparse.with_values", x.detach(), call("sparse.values", x))
        backward = gradient_of(program, ctx.wanted, list(cotangents))
        gradients = call_program(runtime, backward, [*operands, *cotangents.values()])
        for position, gradient in zip(ctx.wanted, gradients, strict=True):
            if position in sparse:
                gradient = sparse_gradient(known[position], gradient)
            found[position] = gradient
        return None, None, None, *found


def sparse_gradient(x: Tensor, values: Tensor) -> Tensor:
    """The gradient of `x`, from one value for each of its distinct positions."""
    is_csc = x.layout is torch.sparse_csc
    gradient = call("sparse.with_values", x.detach(), values, as_csc=is_csc)
    # torch cannot put a CSC tensor into `.grad`.
    return call("to_sparse", gradient) if is_csc and x.is_leaf else gradient


def _on_pattern(cotangent: Tensor, result: Tensor | None) -> Tensor:
    """Masks a dense cotangent of a sparse result, which the server would mistake for a list of the entries' values."""
    return (
        cotangent if result is None or isinstance(cotangent, SparseTensor) else call("sparse_mask", cotangent, result)
    )


def call_program(
    runtime: Runtime, program: Program, operands: Sequence[Any], as_csc: bool = False
) -> tuple[Tensor, ...]:
    """Operands are tensors, numbers, or values of the runtime. `as_csc` has a lone op's CSR result appear as CSC."""
    with private.without_torch_function():
        is_recorded = torch.is_grad_enabled() and private.is_autograd_on()
        if is_recorded and any(isinstance(x, Tensor) and x.requires_grad for x in operands):
            results: tuple[Tensor, ...] = _ProgramCall.apply(runtime, program, as_csc, *operands)
            return results
        return _record(runtime, program, operands, as_csc)


def program_for(runtime: Runtime, name: str, operands: Sequence[Any], attributes: Mapping[str, Any]) -> Program:
    """The program that is just this op, on operands like these."""
    node = node_of(name, [ref_of(runtime, x) for x in operands], attributes)
    return program_of(node.with_inputs(tuple(range(len(operands)))))


def call(name: str, /, *operands: Any, as_csc: bool = False, **attributes: Any) -> Tensor:
    """The first result of one of our ops, with its gradient."""
    runtime = runtime_among(operands)
    return call_program(runtime, program_for(runtime, name, operands, attributes), operands, as_csc)[0]
