"""The flushes that clients have asked the server to remember, so that a repeat need be neither read nor planned."""

import threading
from collections import Counter, OrderedDict
from typing import NamedTuple

from gradwire_protos.errors import ProgramMiss
from gradwire_protos.ir.dtypes import Number
from gradwire_protos.wire import frames
from gradwire_protos.wire.requests import Bindings
from gradwire_server.engine.plans import weight_of
from gradwire_server.serving.planned import PlannedRequest

# Measured as the cache of plans is: in nodes, each of which takes about 1 KiB.
_NODES = 60_000
_NODES_PER_CALL = 4
# Numbers and released ids are a few pointers each.
_POINTERS_PER_NODE = 16


class RememberedCall(NamedTuple):
    planned: PlannedRequest
    wiring: frames.Wiring
    numbers: list[Number | None]
    # Apart from its routine.
    weight: int


class RememberedCalls:
    """Forgets the least recently used first. A key counts only for the owner that chose it.

    A call keeps its routine alive, so that is weighed too, once for all the calls that share it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._calls: OrderedDict[tuple[bytes, bytes], RememberedCall] = OrderedDict()
        # Both by the routine's identity.
        self._users: Counter[int] = Counter()
        self._routine_weights: dict[int, int] = {}
        self._weight = 0

    def find(self, owner: bytes, key: bytes) -> RememberedCall:
        with self._lock:
            if (call := self._calls.get((owner, key))) is None:
                raise ProgramMiss("the server remembers no call under this key; send it whole")
            self._calls.move_to_end((owner, key))
            return call

    def add(self, owner: bytes, key: bytes, planned: PlannedRequest, bindings: Bindings) -> None:
        ids, numbers, routine = bindings.ids, bindings.numbers, id(planned.routine)
        tensors = len(planned.stored) + len(planned.uploaded) + len(planned.plan.outputs)
        weight = _NODES_PER_CALL + tensors + (len(ids) + len(numbers)) // _POINTERS_PER_NODE
        # Equal numbers share one operand.
        weight += len({id(operand) for operand in planned.operands if operand.number is not None})
        call = RememberedCall(planned, frames.split(ids)[1], numbers, weight)
        with self._lock:
            if not self._users[routine]:
                self._routine_weights[routine] = int(weight_of(planned.plan.program))
                self._weight += self._routine_weights[routine]
            self._users[routine] += 1
            self._weight += weight
            if (owner, key) in self._calls:
                self._forget((owner, key))
            self._calls[owner, key] = call
            # The newest stays whatever it weighs, since its repeats may be on their way.
            while self._weight > _NODES and len(self._calls) > 1:
                self._forget(next(iter(self._calls)))

    def _forget(self, key: tuple[bytes, bytes]) -> None:
        call = self._calls.pop(key)
        routine = id(call.planned.routine)
        self._weight -= call.weight
        self._users[routine] -= 1
        if not self._users[routine]:
            del self._users[routine]
            self._weight -= self._routine_weights.pop(routine)
