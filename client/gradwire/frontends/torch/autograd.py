"""The one autograd Function. Its backward is a call like any other, so derivatives of any order follow."""

import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gradwire.frontends.torch import torch_dense
from gradwire.graph.exchange import exchange
from gradwire.graph.tape import Tape
from gradwire.local import dense
from gradwire.local.operand import Operand
from gradwire.local.torch_modes import not_compiled
from gradwire.transport.connection import Connection
from gradwire.transport.slots import Slot
from gradwire_protos.ir.program import Program


class RemoteCall(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tape: Tape, operands: Sequence[Operand], device: str, *values: Any) -> tuple[Tensor, ...]:
        results, slots = tape.forward(operands, device)
        outputs = tuple([result.values for result in results])
        ctx.tape, ctx.device = tape, device
        ctx.devices = [value.device if isinstance(value, Tensor) else None for value in values]
        ctx.read = [position for position in tape.read if isinstance(values[position], Tensor)]
        # Version counters miss edits through `.data` or NumPy, after which a cache hit and a miss would differ.
        ctx.fingerprints = {i: (weakref.ref(values[i]), dense.fingerprint(values[i])) for i in ctx.read if slots[i]}
        saved = [
            *(values[position] for position in ctx.read),
            *(outputs[position] for position in tape.saved),
        ]
        if any(slots):
            # Saved with the tensors, the cache entries are released when those are.
            lease: Any = torch.empty(0, device="cpu")
            lease.slots = slots
            saved.append(lease)
        if saved:
            ctx.save_for_backward(*saved)
        ctx.set_materialize_grads(False)
        constants = [x for x, sources in zip(outputs, tape.sources, strict=True) if sources.isdisjoint(tape.wanted)]
        if constants:
            ctx.mark_non_differentiable(*constants)
        return outputs

    @staticmethod
    @not_compiled
    def backward(ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        tape: Tape = ctx.tape
        cotangents = {position: _strided(each) for position, each in enumerate(given) if each is not None}
        reached = set().union(*(tape.sources[position] for position in cotangents))
        wanted = [position for position in tape.wanted if position in reached]
        gradients: list[Tensor | None] = [None] * len(tape.operands)
        if wanted:
            saved = ctx.saved_tensors
            read_values = dict(zip(ctx.read, saved, strict=False))
            # A saved-tensor hook may have swapped the lease for a plain tensor.
            slots = getattr(saved[-1] if saved else None, "slots", [None] * len(tape.operands))
            program, operands = tape.backward(
                wanted,
                cotangents,
                slots=_still_valid(slots, ctx.fingerprints, read_values),
                read_values=read_values,
                saved_values=saved[len(ctx.read) : len(ctx.read) + len(tape.saved)],
            )
            for position, gradient in zip(wanted, run(tape.connection, program, operands, ctx.device), strict=True):
                gradients[position] = gradient.values.to(ctx.devices[position])
        return None, None, None, *gradients


def _strided(cotangent: Tensor) -> Tensor:
    torch_dense.check_plain(cotangent)
    return cotangent if cotangent.layout is torch.strided else cotangent.to_dense()


def _still_valid(
    slots: Sequence[Slot | None], fingerprints: dict[int, tuple[weakref.ref[Tensor], int]], values: dict[int, Tensor]
) -> list[Slot | None]:
    """The slots that hold what backward would otherwise send."""
    valid = list(slots)
    for position, (original, fingerprint) in fingerprints.items():
        if slots[position] is None or dense.fingerprint(values[position]) == fingerprint:
            continue
        if values[position] is original():
            raise RuntimeError(
                "one of the variables needed for gradient computation has been modified by an inplace operation: "
                f"operand {position} of a remote call, of shape {tuple(values[position].shape)}"
            )
        # A hook has compressed it, or a checkpoint has computed it again with other rounding.
        valid[position] = None
    return valid


def run(connection: Connection, program: Program, operands: Sequence[Operand], device: str) -> list[Operand]:
    """Runs a program, as a node of the autograd graph if a gradient may be asked of it."""
    wanted = [position for position, operand in enumerate(operands) if operand.requires_grad]
    if not wanted or not torch.is_grad_enabled():
        return exchange(connection, program, operands, device)
    tape = Tape(connection, program, operands, wanted)
    outputs = RemoteCall.apply(tape, operands, device, *[operand.values for operand in operands])
    return [
        result.with_values(values)
        for result, values in zip(tape.results, outputs[: len(program.outputs)], strict=False)
    ]
