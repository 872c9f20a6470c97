"""What a header says apart from its ids and numbers, in the form in which a call uses it. Its repeats share that."""

from typing import NamedTuple

from gradwire_protos.ir.planning import Plan
from gradwire_protos.ir.spec import Spec
from gradwire_protos.v1.program_pb2 import RETENTION_IRREPLACEABLE
from gradwire_protos.v1.service_pb2 import Reply
from gradwire_protos.wire.codec import Announced
from gradwire_protos.wire.requests import Request
from gradwire_server import backend
from gradwire_server.engine import reads
from gradwire_server.engine.plans import CompiledPlan
from gradwire_server.engine.routines import Routine
from gradwire_server.memory import prediction
from gradwire_server.memory.claims import StoreUse
from gradwire_server.memory.store import ENTRY_BYTES
from gradwire_server.serving.tiny_calls import TinyCall, is_tiny


class Slot(NamedTuple):
    """An operand or an output that has an id."""

    position: int
    # Where in `Bindings.ids` that is.
    id_index: int
    spec: Spec


class PlannedFlush(NamedTuple):
    kept: tuple[Slot, ...]
    send: tuple[int, ...]
    donated: frozenset[int]
    # Where in `Bindings.ids` those to release start.
    first_released: int
    # The least that its kept uploads and outputs can take in the store.
    added_bytes: int
    # If no output is sparse: a Reply with the entry counts.
    entry_counts: bytes | None
    is_irreplaceable: bool


class PlannedRequest(NamedTuple):
    routine: Routine
    footprint: prediction.Footprint
    needs: prediction.Needs
    # The ids in their outlines are those of the first call. Each call's own are in its bindings.
    operands: list[Announced]
    stored: tuple[Slot, ...]
    uploaded: tuple[int, ...]
    kept_uploads: tuple[Slot, ...]
    upload_bytes: int
    flush: PlannedFlush | None
    store_use: StoreUse
    tiny: TinyCall | None

    @property
    def plan(self) -> Plan:
        return self.routine.plan


def slots_of(operands: list[Announced]) -> tuple[tuple[Slot, ...], tuple[Slot, ...]]:
    """Those of the stored operands, and those of the uploads that are to be kept."""
    stored: list[Slot] = []
    uploaded: list[Slot] = []
    for position, operand in enumerate(operands):
        if (outline := operand.outline).kept_as or outline.keep_as:
            (stored if outline.kept_as else uploaded).append(Slot(position, len(stored) + len(uploaded), outline.spec))
    return tuple(stored), tuple(uploaded)


def plan_request(request: Request, compiled: CompiledPlan, window: int) -> PlannedRequest:
    plan, operands = compiled.plan, request.operands
    stored, kept_uploads = slots_of(operands)
    uploaded = tuple([i for i, x in enumerate(operands) if x.number is None and not x.outline.kept_as])
    flush = _plan_flush(request, len(stored) + len(kept_uploads), kept_uploads)
    sent = [plan.outputs[position] for position in flush.send] if flush else plan.outputs
    # A short call on a GPU may pass a long one, and then frees nothing before it ends.
    frees = not (compiled.routine.is_short and backend.active().is_cuda)
    footprint = compiled.routine.footprint(flush.donated if flush and frees else frozenset())
    needs = prediction.needs_of(footprint, [plan.inputs[position] for position in uploaded], sent, window)
    upload_bytes = sum([operands[position].nbytes for position in uploaded])
    use = StoreUse(stored)
    if flush and request.flush:
        is_read = len(stored) == len(operands) and not (plan.steps or flush.kept)
        use = StoreUse(stored, bool(request.flush.retention) and not is_read, flush.added_bytes, flush.donated, is_read)
        needs = prediction.Needs(needs.device, reads.host_bytes(sent)) if is_read else needs
    transfers = stored, uploaded, kept_uploads, upload_bytes
    tiny = TinyCall(request, compiled.routine) if is_tiny(request, compiled.routine, needs.device) else None
    return PlannedRequest(compiled.routine, footprint, needs, operands, *transfers, flush, use, tiny)


def _plan_flush(request: Request, first_id: int, kept_uploads: tuple[Slot, ...]) -> PlannedFlush | None:
    if (flush := request.flush) is None:
        return None
    outputs = request.plan.outputs
    positions = [position for position, entry_id in enumerate(flush.keep_as) if entry_id]
    kept = tuple([Slot(position, at, outputs[position]) for at, position in enumerate(positions, first_id)])
    sized = [slot.spec for slot in kept if not slot.spec.is_sparse] + [slot.spec for slot in kept_uploads]
    added = sum([spec.values_bytes + ENTRY_BYTES for spec in sized])
    is_dense = not any(spec.is_sparse for spec in outputs)
    counts = Reply(entry_counts=[0] * len(outputs)).SerializeToString() if is_dense else None
    common = kept, tuple(flush.send), frozenset(flush.donated), first_id + len(kept), added, counts
    return PlannedFlush(*common, is_irreplaceable=flush.retention == RETENTION_IRREPLACEABLE)
