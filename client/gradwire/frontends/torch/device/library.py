"""Device tensors as operands of `remote.*` ops and of `fuse`, which are then recorded and not sent."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from gradwire.frontends.torch import torch_dense
from gradwire.frontends.torch.device.differentiable import call_program
from gradwire.frontends.torch.device.recording import journal_among
from gradwire.frontends.torch.device.tensor import DeviceTensor
from gradwire.graph.journal import Journal
from gradwire.graph.symbolic import NotLocal
from gradwire.local.library import Home
from gradwire.local.operand import Kind, Operand
from gradwire.local.readers import Reader
from gradwire.transport.connection import Connection
from gradwire_protos.ir.indices import Array
from gradwire_protos.ir.program import Program


def _on_server(journal: Journal, operand: Operand, device: str) -> Any:
    if isinstance(operand.values, DeviceTensor):
        return operand.values
    if operand.requires_grad and not operand.spec.is_sparse:
        return operand.values.to(device)
    return journal.lift(operand)._ref()


def _record(connection: Connection, program: Program, operands: Sequence[Operand], home: Home) -> list[Operand]:
    journal = journal_among([operand.values for operand in operands])
    results = call_program(journal, program, [_on_server(journal, operand, home.device) for operand in operands])
    return [_to_operand(result) for result in results]


class DeviceLibrary(torch_dense.TorchLibrary):
    rank = torch_dense.TorchLibrary.rank + 1
    run_recorded = staticmethod(_record)

    def to_host(self, values: Tensor) -> Array:
        raise NotLocal(
            "this call needs the data of a tensor that lives on the server; "
            "use torch's own autograd and sparse constructors for such tensors, or download it with remote.get"
        )

    def fingerprint(self, values: DeviceTensor) -> int:
        # Each write gives the cell a new value.
        return id(values._held._cell.ref.value)


LIBRARY = DeviceLibrary()


def _to_operand(x: Any) -> Operand:
    return Operand(x._spec, x, Kind(Home(LIBRARY, str(x.device))))


READER = Reader(_to_operand, LIBRARY.fingerprint, LIBRARY)
