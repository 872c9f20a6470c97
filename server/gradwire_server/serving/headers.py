"""From a header's bytes to all that the server can know of a call before any data arrives."""

from gradwire_protos.ir.planning import Plan
from gradwire_protos.ir.program import Program
from gradwire_protos.ir.spec import Spec
from gradwire_protos.wire.requests import Bindings, parse_header, read_repeat, read_request
from gradwire_protos.wire.rpcs import FLUSH, Rpc
from gradwire_server.engine.plans import CompiledPlan, Plans
from gradwire_server.serving.planned import PlannedRequest, plan_request
from gradwire_server.serving.repeats import RememberedCalls

# A loop sends an op the same few headers again and again, and reading one costs more than a small op.
_REMEMBERED_HEADERS = 128
_REMEMBERED_HEADER_BYTES = 1 << 10


class Headers:
    def __init__(self, plans: Plans, window: int) -> None:
        self._window = window
        self._plans = plans
        self._of_ops: dict[tuple[Rpc, bytes], tuple[PlannedRequest, Bindings]] = {}
        self._flushes = RememberedCalls()

    def read(self, rpc: Rpc, header: bytes, owner: bytes) -> tuple[PlannedRequest, Bindings]:
        if rpc.op is None or len(header) > _REMEMBERED_HEADER_BYTES:
            return self._read(rpc, header, owner)
        if known := self._of_ops.get((rpc, header)):
            self._plans.count_hit()
            return known
        known = self._read(rpc, header, owner)
        if len(self._of_ops) >= _REMEMBERED_HEADERS:
            self._of_ops = {}
        self._of_ops[rpc, header] = known
        return known

    def _read(self, rpc: Rpc, header: bytes, owner: bytes) -> tuple[PlannedRequest, Bindings]:
        message = parse_header(rpc, header)
        if rpc is FLUSH and message.HasField("repeat"):
            earlier = self._flushes.find(owner, message.repeat.of)
            self._plans.count_hit()
            return earlier.planned, read_repeat(message, earlier.wiring, earlier.numbers)
        found: list[CompiledPlan] = []

        def planner(program: Program, specs: tuple[Spec, ...]) -> Plan:
            found.append(self._plans.compile(program, specs))
            return found[0].plan

        request = read_request(rpc, message, self._plans.programs_of(owner), planner)
        planned = plan_request(request, found[0], self._window)
        if request.flush and request.flush.remember_as:
            self._flushes.add(owner, request.flush.remember_as, planned, request.bindings)
        return planned, request.bindings
