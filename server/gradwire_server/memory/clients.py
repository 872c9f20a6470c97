"""What the server knows of a client: what it holds, how much its work needs, and its place in line."""

import math
from collections import OrderedDict
from dataclasses import dataclass, field

from gradwire_protos.ir.spec import Spec
from gradwire_server.sparse.tensor import Value

# A client that has been silent for this long is gone. One that could not rebuild its values gets longer.
_GONE_SECONDS = 10.0
_IRREPLACEABLE_GONE_SECONDS = 30.0
# A longer pause between calls ends a spell of work.
PAUSE_SECONDS = 30.0
# A client's peak is remembered for one or two periods, each of at least this many seconds and calls.
_PEAK_SECONDS = 4.0
_PEAK_CALLS = 8
# A client that is waiting for room asks again within this time.
_RETRY_SECONDS = 2.0
_CLEAR_GROWTH = 9 / 8
# About what a copy between a GPU and pageable memory reaches.
_BYTES_PER_SECOND = 5e9
# A turn on a GPU lasts this many times as long as changing over does.
_TURN_RATIO = 15
_SHORTEST_TURN_SECONDS = 1.0
_SHORTEST_LINGER_SECONDS = 0.05


@dataclass(eq=False, slots=True)
class Entry:
    id: bytes
    spec: Spec
    value: Value
    nbytes: int
    pool: "Pool"
    used_at: float = 0.0
    # The calls that use it now, at first the one that made it. Their reservations cover it, and it cannot be evicted.
    borrowers: int = 1
    # Whether it has moved from a GPU to the host's memory.
    is_offloaded: bool = False


@dataclass(eq=False, slots=True)
class Pool:
    """The entries of one kind that one client has stored."""

    client: "Client"
    is_live: bool
    nbytes: int = 0
    count: int = 0
    # Those on the device that no call uses, and those in the host's memory, each with the oldest first.
    idle: OrderedDict[bytes, Entry] = field(default_factory=OrderedDict)
    offloaded: OrderedDict[bytes, Entry] = field(default_factory=OrderedDict)
    idle_bytes: int = 0
    offloaded_bytes: int = 0


class Client:
    """Times are those of `time.monotonic`. The store's lock guards all of it."""

    def __init__(self, owner: bytes, now: float) -> None:
        self.owner = owner
        # A client would have to replay to get a live value back. A cached one, such as a pin, it merely sends again.
        self.values, self.cached = Pool(self, is_live=True), Pool(self, is_live=False)
        # The ids of the solvers' set-ups among its cached entries, with the least recently used first.
        self.set_ups: dict[bytes, None] = {}
        self.is_irreplaceable = self.has_left = False
        # Set if it was evicted in the middle of a call, whose results must go too.
        self.is_being_evicted = False
        self.calls = 0
        # For each call under way, what the live values will take after it.
        self.promised: dict[object, int] = {}
        # Its place in line, the start of its present spell of work, and its latest call and sign of life.
        self.since = self.busy_since = self.called_at = self.heard_at = now
        self.refused_at = self.evicted_at = self.turn_began = -math.inf
        # The most that it has asked for in vain, or had when it was evicted.
        self.wanted = 0
        # The size of its values when they last reached a clearly new height, and when that was.
        self._height, self.grown_at = 0, -math.inf
        # The most that it has needed at once, values included: since `_peak_since`, and in the period before.
        self._peak = self._earlier_peak = self._peak_calls = 0
        self._peak_since = now

    @property
    def size(self) -> int:
        """Of its live values. A call under way has taken the donated ones out, and has yet to add its results."""
        return max(self.values.nbytes, *self.promised.values()) if self.promised else self.values.nbytes

    @property
    def peak(self) -> int:
        return max(self._peak, self._earlier_peak)

    @property
    def workspace(self) -> int:
        """What its work needs besides its values."""
        return max(self.peak - self.size, 0)

    def begin_call(self, now: float, *, keeps_values: bool) -> None:
        if not self.has_called_within(PAUSE_SECONDS, now):
            self.busy_since, self._peak, self._earlier_peak, self.wanted = now, 0, 0, 0
        if not (self.values.nbytes or self.promised):
            self.since, self._height = now if keeps_values else self.busy_since, 0
        self.calls += 1
        self.has_left = False

    def end_call(self, now: float) -> None:
        self.calls -= 1
        self.called_at = self.heard_at = now

    def promise(self, call: object, nbytes: int, now: float) -> None:
        self.promised[call] = nbytes
        if nbytes > _CLEAR_GROWTH * self._height:
            self._height, self.grown_at = nbytes, now

    def note_peak(self, nbytes: int, now: float) -> None:
        self._peak_calls += 1
        if self._peak_calls > _PEAK_CALLS and now - self._peak_since > _PEAK_SECONDS:
            self._earlier_peak, self._peak, self._peak_since, self._peak_calls = self._peak, 0, now, 1
        if nbytes > self._peak:
            self._peak = nbytes

    def has_called_within(self, seconds: float, now: float) -> bool:
        return not self.has_left and (self.calls > 0 or now - self.called_at < seconds)

    def is_gone(self, now: float) -> bool:
        patience = _IRREPLACEABLE_GONE_SECONDS if self.is_irreplaceable else _GONE_SECONDS
        return self.has_left or (not self.calls and now - self.heard_at > patience)

    def is_waiting_for_room(self, now: float) -> bool:
        return now - self.refused_at < _RETRY_SECONDS

    def precedes(self, other: "Client", now: float) -> bool:
        """Whether it came first, and has worked ever since the other came. If the other is stuck, first is enough."""
        return self.since < other.since and (self.busy_since < other.since or other.is_waiting_for_room(now))

    def take_turn(self, now: float) -> None:
        if not self.has_turn(now):
            self.turn_began = now

    def has_turn(self, now: float) -> bool:
        """Whether its values should stay on the GPU for now, although another client is waiting to bring its own."""
        changeover = 2 * self.peak / _BYTES_PER_SECOND
        is_within_turn = now - self.turn_began < max(_TURN_RATIO * changeover, _SHORTEST_TURN_SECONDS)
        return is_within_turn and self.has_called_within(max(changeover, _SHORTEST_LINGER_SECONDS), now)
