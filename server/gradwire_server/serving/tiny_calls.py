"""Answers a tiny call on dense tensors without admission, which would take longer than its kernel.

Only the few stream threads that may compute do this, so all such calls together hold about a mebibyte.
A call that needs more than was foreseen is declined. It is pure, so it can then start over as any other.
"""

import ctypes
import time
from contextlib import nullcontext
from itertools import accumulate
from typing import Any, NoReturn

import torch

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.spec import Layout
from gradwire_protos.wire import framing
from gradwire_protos.wire.replies import dense_header
from gradwire_protos.wire.requests import Request
from gradwire_server.cuda_streams import CudaStreams
from gradwire_server.engine import executor, transfer
from gradwire_server.engine.routines import Routine
from gradwire_server.out_of_memory import is_out_of_memory
from gradwire_server.torch_types import TORCH

_MOST_BYTES = 128 << 10
_MOST_SECONDS = 0.05
_NO_STREAM = nullcontext()


class _Declined(Exception):
    pass


class _NoBudget:
    """Stops a kernel that turns out to want more memory, the cache, or enough time for its caller to give up."""

    def __init__(self) -> None:
        self._deadline = time.monotonic() + _MOST_SECONDS

    def check(self) -> None:
        if time.monotonic() > self._deadline:
            raise _Declined

    def _decline(self, *arguments: object, **named: object) -> NoReturn:
        raise _Declined

    reserve = reserve_beside_gpu = recall = remember = _decline


def is_tiny(request: Request, routine: Routine, needed_bytes: int) -> bool:
    """Whether it is short and small, leaves the store alone, and has one run of bytes each way."""
    options, plan = request.bindings.call, routine.plan
    is_plain = not (request.flush or request.bindings.ids or request.bindings.program_hash or request.bindings.chunk)
    is_one_message = options.packed_reply and not (options.ask_first or options.short_chunks or options.release)
    return (
        is_plain
        and is_one_message
        and routine.is_short
        and needed_bytes <= _MOST_BYTES
        # A mask's bytes have to be checked, and an empty tensor has none to point to.
        and all(x.dtype is not dtypes.BOOL for x in plan.inputs)
        and all(x.layout is Layout.SCALAR or (x.layout is Layout.DENSE and 0 not in x.shape) for x in plan.inputs)
        and all(x.layout is Layout.DENSE and 0 not in x.shape for x in plan.outputs)
        and all(data is None for operand in request.operands for data, *_ in operand.buffers)
    )


class TinyCall:
    """All that its header decides, worked out once."""

    def __init__(self, request: Request, routine: Routine) -> None:
        operands, outputs = request.operands, routine.plan.outputs
        self._routine, self._numbers = routine, request.bindings.numbers
        *starts, self._upload_bytes = accumulate([operand.nbytes for operand in operands], initial=0)
        self._uploads = [
            (position, x.outline.spec.shape, TORCH[x.outline.spec.dtype], slice(start, start + x.nbytes))
            for position, (x, start) in enumerate(zip(operands, starts, strict=True))
            if x.nbytes
        ]
        self._unsent = [(position, x.outline.spec) for position, x in enumerate(operands) if not x.outline.has_values]
        self._reply_header = dense_header(outputs)
        self._reply_bytes = sum([spec.values_bytes for spec in outputs])

    def answer(self, chunk: memoryview, device: torch.device, streams: CudaStreams | None) -> bytes | None:
        """The whole reply, or None if the call is declined."""
        if len(chunk) != self._upload_bytes:
            return None
        inputs: list[Any] = self._numbers.copy()
        try:
            with streams.for_call(is_short=True) if streams else _NO_STREAM:
                for position, shape, dtype, span in self._uploads:
                    values, data = torch.empty(shape, dtype=dtype), chunk[span].tobytes()
                    ctypes.memmove(values.data_ptr(), data, len(data))
                    inputs[position] = values.to(device) if streams else values
                for position, spec in self._unsent:
                    inputs[position] = transfer.unsent_values(spec, device)
                results = list(map(transfer.to_host, executor.execute(self._routine, inputs, _NoBudget(), device)))
        except Exception as error:
            if isinstance(error, _Declined) or is_out_of_memory(error):
                return None
            raise
        return framing.one_message(self._reply_header, results, self._reply_bytes)
