"""The one autograd Function. Its backward is a call like any other, so derivatives of any order follow."""

import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gradwire.calls.exchange import exchange
from gradwire.calls.tape import Tape
from gradwire.frontends.torch import torch_dense
from gradwire.local import dense
from gradwire.local.library import Home
from gradwire.local.operand import Operand
from gradwire.local.torch_modes import not_compiled
from gradwire.transport.connection import Connection
from gradwire.transport.handles import Handle
from gradwire_protos.ir.program import Program


class _Lease(Tensor):
    """An empty tensor that holds cache entries. Saved for backward, it frees them when autograd frees its tensors."""

    handles: Sequence[Handle | None]

    @classmethod
    def of(cls, handles: Sequence[Handle | None]) -> "_Lease":
        lease = torch.empty(0, device="cpu").as_subclass(cls)
        lease.handles = handles
        return lease

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # What a saved-tensor hook makes of a lease is a plain tensor.
        return Tensor.__torch_function__(function, (), args, kwargs)  # type: ignore[no-untyped-call]


class RemoteCall(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tape: Tape, operands: Sequence[Operand], home: Home, *values: Any) -> tuple[Tensor, ...]:
        results, handles = tape.forward(operands, home)
        outputs = tuple([result.values for result in results])
        ctx.tape, ctx.home = tape, home
        ctx.devices = [value.device if isinstance(value, Tensor) else None for value in values]
        ctx.read, ctx.fingerprints, saved = tape.left_to_caller(operands), {}, []
        for position in ctx.read:
            saved.append(values[position])
            if handles[position]:
                # Version counters miss edits through `.data` or NumPy, after which a cache hit and a miss would differ.
                ctx.fingerprints[position] = weakref.ref(values[position]), dense.fingerprint(values[position])
        for position in tape.saved:
            saved.append(outputs[position])
        if any(handles):
            saved.append(_Lease.of(handles))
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
        reached = set().union(*map(tape.sources.__getitem__, cotangents))
        wanted = [position for position in tape.wanted if position in reached]
        gradients: list[Tensor | None] = [None] * len(tape.operands)
        if wanted:
            saved = ctx.saved_tensors
            read_values = dict(zip(ctx.read, saved, strict=False))
            # A saved-tensor hook may have swapped the lease for a plain tensor.
            handles = saved[-1].handles if saved and isinstance(saved[-1], _Lease) else [None] * len(tape.operands)
            program, operands = tape.backward(
                wanted,
                cotangents,
                handles=_still_valid(handles, ctx.fingerprints, read_values),
                read_values=read_values,
                saved_values=saved[len(ctx.read) : len(ctx.read) + len(tape.saved)],
            )
            for position, gradient in zip(wanted, run(tape.connection, program, operands, ctx.home), strict=True):
                gradients[position] = gradient.values.to(ctx.devices[position])
        return None, None, None, *gradients


def _strided(cotangent: Tensor) -> Tensor:
    torch_dense.check_plain(cotangent)
    return cotangent if cotangent.layout is torch.strided else cotangent.to_dense()


def _still_valid(
    handles: Sequence[Handle | None],
    fingerprints: dict[int, tuple[weakref.ref[Tensor], int]],
    values: dict[int, Tensor],
) -> list[Handle | None]:
    """The handles that hold what backward would otherwise send."""
    valid = list(handles)
    for position, (original, fingerprint) in fingerprints.items():
        if handles[position] is None or dense.fingerprint(values[position]) == fingerprint:
            continue
        if values[position] is original():
            raise RuntimeError(
                "one of the variables needed for gradient computation has been modified by an inplace operation: "
                f"operand {position} of a remote call, of shape {tuple(values[position].shape)}"
            )
        # A hook has compressed it, or a checkpoint has computed it again with other rounding.
        valid[position] = None
    return valid


def run(connection: Connection, program: Program, operands: Sequence[Operand], home: Home) -> list[Operand]:
    """Runs a program, as a node of the autograd graph if a gradient may be asked of it."""
    wanted = [i for i, operand in enumerate(operands) if operand.requires_grad] if torch.is_grad_enabled() else None
    if not wanted:
        return exchange(connection, program, operands, home)
    tape = Tape(connection, program, operands, wanted)
    outputs = RemoteCall.apply(tape, operands, home, *[operand.values for operand in operands])
    return [
        result.with_values(values)
        for result, values in zip(tape.results, outputs[: len(program.outputs)], strict=False)
    ]
