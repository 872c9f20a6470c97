"""Device tensors as operands of `remote.*` ops and of `fuse`, which are then recorded and not sent."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from gradwire.frontends.torch import torch_dense
from gradwire.frontends.torch.device.differentiable import call, call_program
from gradwire.frontends.torch.device.recording import runtime_among
from gradwire.frontends.torch.device.tensor import DeviceTensor
from gradwire.graph.symbolic import NotLocal
from gradwire.local.library import Home
from gradwire.local.operand import Kind, Operand
from gradwire.local.pattern import Pattern
from gradwire.local.readers import Reader
from gradwire.runtime.runtime import Runtime
from gradwire.transport.connection import Connection
from gradwire_protos.ir.indices import Array
from gradwire_protos.ir.program import Program
from gradwire_protos.ir.spec import Layout


def _assembled(runtime: Runtime, operand: Operand, pattern: Pattern) -> Tensor:
    """The sparse tensor for a `Coo` or `Csr` whose indices are local and whose values are on the device."""
    index = [runtime.lift(part)._ref() for part in pattern.index]
    made = call("coo" if pattern.layout is Layout.COO else "csr", *index, operand.values, shape=operand.spec.shape)
    assert isinstance(made, DeviceTensor)
    made._held._ref().value.counted = pattern
    return made


def _on_server(runtime: Runtime, operand: Operand, device: str) -> Any:
    if isinstance(operand.values, DeviceTensor):
        return operand.values if operand.pattern is None else _assembled(runtime, operand, operand.pattern)
    if operand.requires_grad and not operand.spec.is_sparse:
        return operand.values.to(device)
    return runtime.lift(operand)._ref()


def _record(connection: Connection, program: Program, operands: Sequence[Operand], home: Home) -> list[Operand]:
    runtime = runtime_among([operand.values for operand in operands])
    results = call_program(runtime, program, [_on_server(runtime, operand, home.device) for operand in operands])
    return [_to_operand(result) for result in results]


class DeviceLibrary(torch_dense.TorchLibrary):
    rank = torch_dense.TorchLibrary.rank + 1
    run_recorded = staticmethod(_record)

    def to_host(self, values: Tensor) -> Array:
        raise NotLocal(
            "this call needs the data of a tensor that lives on the server; remote.get downloads it. Such a tensor "
            "cannot be pinned, mixed with Arrays, used as the indices of a Coo or Csr, or passed to value_and_grad or "
            "vjp; take its gradients with torch.autograd or torch.func"
        )

    def fingerprint(self, values: DeviceTensor) -> int:
        # This brings a sparse tensor's cell up to date after a write to its indices or values.
        values._held._ref()
        return hash((values._held._cell, values._held._cell.version))


LIBRARY = DeviceLibrary()


def _to_operand(x: Any) -> Operand:
    return Operand(x._spec, x, Kind(Home(LIBRARY, str(x.device))))


READER = Reader(_to_operand, LIBRARY.fingerprint, LIBRARY)
