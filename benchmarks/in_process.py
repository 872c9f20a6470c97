"""Runs what the server does between receiving and sending, in this process and so without the wire."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch

from gradwire.local import dense, readers
from gradwire_protos.ir.planning import plan
from gradwire_protos.ir.program import Apply, Program, program_of
from gradwire_protos.ops import OPS
from gradwire_protos.wire.codec import HostTensor
from gradwire_server import derived, devices
from gradwire_server.engine import executor, transfer
from gradwire_server.engine.compiler import compile_plan
from gradwire_server.sparse.tensor import Value, values_of

open_device = cache(devices.open_device)


class _Unlimited:
    def reserve(self, nbytes: int) -> None: ...

    def check(self) -> None: ...


def op(name: str, arity: int, **params: Any) -> Program:
    return program_of(Apply(OPS[name], tuple(range(arity)), OPS[name].bind(params)))


def finished(step: Callable[[], Any], device: torch.device) -> Callable[[], Any]:
    """A GPU only queues its work, so a timed step must wait for it."""

    def run() -> Any:
        result = step()
        torch.get_device_module(device).synchronize(device)
        return result

    return run


def kernel(program: Program, arguments: Sequence[Any], device_name: str, *, pinned: bool = True) -> Callable[[], Any]:
    """A step that gives the values of the results. Unpinned, it includes building the operands' patterns."""
    device = open_device(device_name)
    operands = [readers.number_operand(x) if type(x) is float else readers.to_operand(x) for x in arguments]
    hosted = [HostTensor(x.spec, dense.to_host(x.values), x.pattern.index if x.pattern else ()) for x in operands]
    routine, budget = compile_plan(plan(program, [x.spec for x in operands])), _Unlimited()

    def load() -> list[Any]:
        return [transfer.load(x, device) for x in hosted]

    pins = load()
    for pin in (pin for pin in pins if isinstance(pin, Value)):
        derived.keep(pin)
    return finished(
        lambda: [values_of(x) for x in executor.execute(routine, pins.copy() if pinned else load(), budget, device)],
        device,
    )
