"""From a header's bytes to all that the server can know of a call before any data arrives."""

from typing import NamedTuple

from gradwire_protos.ir.planning import Plan
from gradwire_protos.ir.program import Program
from gradwire_protos.ir.spec import Spec
from gradwire_protos.wire.requests import RememberedPrograms, Request, read_request
from gradwire_protos.wire.rpcs import Rpc
from gradwire_server import backend
from gradwire_server.engine.plans import CompiledPlan, Plans
from gradwire_server.engine.routines import Routine
from gradwire_server.memory import prediction

# A loop sends an op the same few headers again and again, and reading one costs more than a small op.
_REMEMBERED_HEADERS = 128
_REMEMBERED_HEADER_BYTES = 1 << 10


class PlannedRequest(NamedTuple):
    """A request with its routine and its predicted memory."""

    request: Request
    routine: Routine
    needs: prediction.Needs
    # Positions of the operands, by where their values come from.
    stored: tuple[int, ...]
    numbers: tuple[int, ...]
    uploaded: tuple[int, ...]
    upload_bytes: int


class Headers:
    def __init__(self, plans: Plans, window: int) -> None:
        self._window = window
        self._plans = plans
        self._of_ops: dict[tuple[Rpc, bytes], PlannedRequest] = {}

    def read(self, rpc: Rpc, header: bytes, owner: bytes) -> PlannedRequest:
        if rpc.op is None or len(header) > _REMEMBERED_HEADER_BYTES:
            return self._read(rpc, header, self._plans.programs_of(owner))
        if planned := self._of_ops.get((rpc, header)):
            self._plans.count_hit()
            return planned
        planned = self._read(rpc, header, None)
        if len(self._of_ops) >= _REMEMBERED_HEADERS:
            self._of_ops = {}
        self._of_ops[rpc, header] = planned
        return planned

    def _read(self, rpc: Rpc, header: bytes, programs: RememberedPrograms | None) -> PlannedRequest:
        found: list[CompiledPlan] = []

        def planner(program: Program, specs: tuple[Spec, ...]) -> Plan:
            found.append(self._plans.compile(program, specs))
            return found[0].plan

        request = read_request(rpc, header, programs, planner)
        stored: list[int] = []
        numbers: list[int] = []
        uploaded: list[int] = []
        for position, operand in enumerate(request.operands):
            (stored if operand.outline.kept_as else numbers if operand.outline.number else uploaded).append(position)
        plan, flush = request.plan, request.flush
        sent = [plan.outputs[position] for position in flush.send] if flush else plan.outputs
        # A short call on a GPU may pass a long one, and then frees nothing before it ends.
        frees = flush and not (found[0].routine.is_short and backend.active().is_cuda)
        footprint = found[0].footprint(frozenset(flush.donated if flush and frees else ()))
        needs = prediction.needs_of(footprint, [plan.inputs[position] for position in uploaded], sent, self._window)
        upload_bytes = sum([request.operands[position].nbytes for position in uploaded])
        return PlannedRequest(
            request, found[0].routine, needs, tuple(stored), tuple(numbers), tuple(uploaded), upload_bytes
        )
