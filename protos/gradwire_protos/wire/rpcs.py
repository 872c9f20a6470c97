"""The streaming RPCs, and which of them runs a given program."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from google.protobuf.message_factory import GetMessageClass

from gradwire_protos.ir.op import Op
from gradwire_protos.ir.program import Apply, Program, Vjp
from gradwire_protos.ops import OPS
from gradwire_protos.v1 import service_pb2, tensor_pb2
from gradwire_protos.wire import arguments, programs

SERVICE = service_pb2.DESCRIPTOR.services_by_name["OpsService"]
CLIENT_KEY_METADATA = "gradwire-client"


@dataclass(frozen=True, eq=False)
class Rpc:
    name: str
    request: Any
    # None for those that run programs.
    op: Op | None
    is_backward: bool


def _bind_rpcs() -> dict[str, Rpc]:
    """An op's RPCs are named after it: `sparse.mm` has SparseMmForward and SparseMmBackward."""
    stems: dict[str, Op | None] = {"Program": None, "Flush": None}
    stems |= {"".join(map(str.capitalize, name.replace(".", "_").split("_"))): op for name, op in OPS.items()}
    rpcs = {}
    for method in SERVICE.methods:
        if method.client_streaming:
            is_backward = method.name.endswith("Backward")
            op = stems[method.name.removesuffix("Backward" if is_backward else "Forward")]
            rpcs[method.name] = Rpc(method.name, GetMessageClass(method.input_type), op, is_backward)
    return rpcs


RPCS = _bind_rpcs()
FLUSH = RPCS["Flush"]
_OF_OPS = {(rpc.op, rpc.is_backward): rpc for rpc in RPCS.values() if rpc.op}


class Route(NamedTuple):
    """How a program travels. For a Backward RPC, `program` is what `vjp` differentiates."""

    rpc: Rpc
    program: Program
    vjp: Vjp | None = None

    def write_program(self, request: Any) -> None:
        """Writes the program, or the attributes of the RPC's own op."""
        if self.rpc.op is None:
            programs.check_size(self.program, is_differentiated=bool(self.vjp))
            programs.write_program(request.program, self.program)
            return
        (node,) = self.program.nodes
        assert isinstance(node, Apply)
        request.call.prefer_double = node.prefer_double
        arguments.write_fields(node.op, request, node.params)

    def add_operands(self, request: Any) -> list[tensor_pb2.Tensor]:
        """Writes the rest, and returns where each input is to be written."""
        if self.rpc.op is None:
            fields = [request.inputs.add() for _ in range(self.program.arity)]
        else:
            fields = arguments.operand_fields(self.rpc.op, request)
        if self.vjp:
            backward = request.call.backward
            backward.wanted.extend(self.vjp.wanted)
            backward.seeded.extend(self.vjp.seeded)
            fields += [backward.saved.add() for _ in self.vjp.saved]
            fields += [backward.cotangents.add() for _ in self.vjp.seeded]
        return fields


def route_of(program: Program) -> Route:
    """The most specific RPC that gives the program's outputs."""
    sole = program.sole_node()
    vjp = sole if isinstance(sole, Vjp) and not sole.with_outputs else None
    if vjp:
        program, sole = vjp.program, vjp.program.sole_node()
    own = _OF_OPS.get((sole.op, bool(vjp))) if isinstance(sole, Apply) else None
    return Route(own or RPCS["ProgramBackward" if vjp else "ProgramForward"], program, vjp)
