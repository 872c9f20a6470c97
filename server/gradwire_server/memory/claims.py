"""What a call asks of a memory, and what the stored entries there answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from gradwire_protos.errors import Unavailable
from gradwire_server.memory.clients import Client
from gradwire_server.memory.store import Wanted

# How long a flush, or any call that has begun, waits for other clients' values to go.
PATIENCE_SECONDS = 3.0


class StoreUse(NamedTuple):
    """How a call uses the store. It names no ids, so it holds for each repeat of the call."""

    operands: Sequence[Wanted]
    # Whether what it keeps are live values, and the least that those take.
    keeps_values: bool = False
    added_bytes: int = 0
    # The positions of the operands that it uses up.
    donated: frozenset[int] = frozenset()
    # Whether it only downloads its operands.
    is_read: bool = False


@dataclass(eq=False, slots=True)
class Claim:
    client: Client
    use: StoreUse
    ids: Sequence[bytes]
    # With its stored operands.
    nbytes: int
    # What its request takes up for as long as it waits.
    buffered: int = 0
    # What the call holds already.
    held: int = 0
    is_short: bool = False
    # How long it waits for other clients' values to go, before it is told to try again.
    patience: float = 0.0
    since: float = 0.0
    # Whether it waits for something other than the calls under way, and so should not hold up those behind it.
    is_stuck: bool = False
    # Whether it went ahead of a call that had already waited for long.
    has_overtaken: bool = False


class Occupancy(NamedTuple):
    """Of the entries that no call uses, apart from the claim's own operands."""

    # The bytes that must stay, and those that would give way.
    fixed: int
    movable: int
    # Set if it could not fit even with no call under way: the refusal, and by how many bytes it misses.
    refusal: Unavailable | None = None
    shortage: int = 0
    awaits_turn: bool = False


class Occupants(Protocol):
    """The entries in one memory. It is asked under the store's lock."""

    def leave_ample_room(self, claim: Claim, reserved: int) -> bool:
        """A quick test. If it is true, the claim fits beside the calls under way, and harms no other client."""

    def beside(self, claim: Claim) -> Occupancy:
        """Raises if the claim can never fit."""

    def evict_for(self, claim: Claim, shortage: int, *, is_urgent: bool) -> bool:
        """Whether it has made up for the shortage."""
