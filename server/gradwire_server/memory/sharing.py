"""Whose live values a server holds when they cannot all fit: those of the clients that came first.

A client may add to its values only if all earlier ones that are at work still have room for theirs, and for that work.
If an earlier client comes to need more, the latest ones lose their values, once, and wait like any newcomer.
"""

import time
from collections.abc import Collection, Iterable

from gradwire_protos.errors import LimitExceeded, Unavailable
from gradwire_protos.sizes import format_size
from gradwire_server.memory.claims import Claim, Occupancy
from gradwire_server.memory.clients import PAUSE_SECONDS, Client, Entry, Pool
from gradwire_server.memory.eviction import Eviction
from gradwire_server.memory.prediction import TRANSPORT_BYTES
from gradwire_server.memory.store import Store

# Room is kept for the work of a client that has called this recently.
_AT_WORK_SECONDS = 2.0
# Values always leave room for the buffers that a download passes through, or this part of a small limit.
_READ_SHARE = 8


def refusal_of(what: str, needed: int, taken: int, limit: int) -> Unavailable:
    refusal = Unavailable(
        f"the server is full: this client needs {format_size(needed)} of {what}, but other clients' values and "
        f"their work take {format_size(taken)}, and the limit is {format_size(limit)}"
    )
    refusal.needed_bytes = needed
    return refusal


def growth_of(claim: Claim, operands: dict[int, Entry]) -> int:
    """What the call adds to its client's live values, which may be less than nothing."""
    if not claim.use.keeps_values:
        return 0
    donated = {operands[position] for position in claim.use.donated if position in operands}
    return claim.use.added_bytes - sum([entry.nbytes for entry in donated if entry.pool is claim.client.values])


class DeviceOccupants:
    """`offload_limit` is how much may be in the host's memory instead, and `cache_limit` the operator's bound."""

    def __init__(self, store: Store, eviction: Eviction, limit: int, offload_limit: int, cache_limit: int | None):
        self._store, self._eviction = store, eviction
        self._limit = limit
        self.read_bytes = min(TRANSPORT_BYTES, limit // _READ_SHARE)
        # To change over, one client's values must leave the GPU before another's leave the host, so half is spare.
        self.capacity = limit + offload_limit // 2
        most = self.capacity - self.read_bytes
        self.cache_limit = most if cache_limit is None else min(cache_limit, most)
        self.is_capped = self.cache_limit < most
        # Bounds on any client's peak, and on what the calls under way add to the live values.
        self.largest_peak = self.growing = 0
        self.evictions = 0

    @property
    def is_crowded(self) -> bool:
        """Unless it is, every client could keep a second copy of its values."""
        doubled = 2 * self._store.live_bytes
        return doubled > self.cache_limit or doubled + self.largest_peak > self._limit

    def forget_past_peaks(self) -> None:
        now = time.monotonic()
        with self._store.lock:
            clients = self._store.clients.values()
            self.largest_peak = max([x.peak for x in clients if x.has_called_within(PAUSE_SECONDS, now)], default=0)

    def holds_live_values(self) -> bool:
        """Of any client that is still there, and will either move them or has been using them."""
        now = time.monotonic()
        with self._store.lock:
            holders = [x for x in self._store.clients.values() if x.size and not x.is_gone(now)]
            return any(not x.is_irreplaceable or self._eviction.is_protected(x, now) for x in holders)

    def room_for(self, client: Client) -> int:
        now = time.monotonic()
        with self._store.lock:
            others = self._others(client, now)
            values = sum([x.size for x in others])
            work = max([x.workspace for x in others if x.has_called_within(PAUSE_SECONDS, now)], default=0)
        room = self._limit - values - work
        return max(min(room, self.cache_limit - values) if self.is_capped else room, 0)

    def _others(self, client: Client, now: float) -> list[Client]:
        """Those whose live values are protected."""
        return [x for x in self._store.clients.values() if x is not client and self._eviction.is_protected(x, now)]

    def leave_ample_room(self, claim: Claim, reserved: int) -> bool:
        live = self._store.live_bytes
        if claim.use.keeps_values:
            if live + self.growing + claim.use.added_bytes > self.cache_limit:
                return False
            live += max(self.largest_peak, self.read_bytes)
        return live + reserved + claim.nbytes <= self._limit

    def beside(self, claim: Claim) -> Occupancy:
        store, now, client = self._store, time.monotonic(), claim.client
        by_position = store.find(client.owner, claim.use.operands, claim.ids) if not claim.held else {}
        operands = set(by_position.values())
        idle = [entry for entry in operands if not (entry.borrowers or entry.is_offloaded)]
        pools = {pool: pool.idle_bytes for pool in self._eviction.protected_pools(now)}
        for entry in idle:
            if entry.pool in pools:
                pools[entry.pool] -= entry.nbytes
        fixed = sum(pools.values()) - self._offloadable(pools, operands, now)
        in_turn = sum([n for pool, n in pools.items() if pool.client is not client and pool.client.has_turn(now)])
        unused = store.idle_bytes - sum([entry.nbytes for entry in idle])
        if claim.use.is_read and not claim.held:
            # It reads each value where that is, so it fits wherever its values do.
            on_device = sum([entry.nbytes for entry in operands if not entry.is_offloaded])
            # Derived forms may have grown into the part that is kept for reads.
            claim.nbytes = min(on_device + self.read_bytes, max(self._limit - fixed, 0))
            return Occupancy(fixed, unused - fixed)
        needed = claim.held + claim.nbytes
        refusal, shortage = self._shortage(claim, operands, growth_of(claim, by_position), now)
        if not refusal and (shortage := fixed + needed - self._limit) > 0:
            refusal = refusal_of("memory", needed, fixed, self._limit)
        fixed = max(fixed, in_turn)
        return Occupancy(fixed, unused - fixed, refusal, shortage, in_turn + needed > self._limit)

    def _offloadable(self, pools: Iterable[Pool], operands: Collection[Entry], now: float) -> int:
        """How much of these pools the host has room for. It is negative if values must come back from there."""
        room = left = self._eviction.room_on_host(now)
        for entry in (entry for pool in pools for entry in pool.idle.values()) if room > 0 else ():
            if entry.nbytes <= left and entry not in operands:
                left -= entry.nbytes
        return min(room - left, room)

    def _shortage(
        self, claim: Claim, operands: Collection[Entry], growth: int, now: float
    ) -> tuple[Unavailable | None, int]:
        """Goes by the clients' values as a whole, whichever of them the calls under way are using."""
        client = claim.client
        if claim.held:
            return None, 0
        others = self._others(client, now)
        theirs = sum([x.size for x in others])
        own = client.values.nbytes - sum([entry.nbytes for entry in operands if entry.pool is client.values])
        peak, after = own + claim.nbytes, client.values.nbytes + growth
        self.check_own(peak, after if claim.use.keeps_values else 0)
        # A forked child reads its parent's values.
        shared = sum([x.nbytes for x in operands if x.pool.is_live and x.pool.client in others])
        demands = [("memory", peak, theirs - shared, self.capacity)]
        if growth > 0:
            # Whoever has lost its values once, or could not rebuild them, allows for the others' pauses too.
            was_evicted = now - client.evicted_at < 2 * PAUSE_SECONDS
            is_wary = was_evicted or client.is_irreplaceable
            ahead = [x for x in others if not client.precedes(x, now)]
            seconds = [PAUSE_SECONDS if is_wary and x.size else _AT_WORK_SECONDS for x in ahead]
            work = [x.workspace for x, each in zip(ahead, seconds, strict=True) if x.has_called_within(each, now)]
            demands.append(("memory", after, theirs + max(work, default=0), self.capacity))
            if was_evicted:
                # Sending back only the part that fits would be in vain, and a growing client may yet take the rest.
                peak = max(peak, min(client.wanted, self.capacity))
                is_unsettled = any(x.size and now - x.grown_at < _AT_WORK_SECONDS for x in ahead)
                demands.append(("memory", peak, self.capacity if is_unsettled else theirs, self.capacity))
            demands.append(("room for values", after, theirs, self.cache_limit))
        what, needed, taken, limit = max(demands, key=lambda demand: demand[1] + demand[2] - demand[3])
        if (shortage := needed + taken - limit) <= 0:
            return None, 0
        refusal = refusal_of(what, needed, taken, limit)
        refusal.needed_bytes = after if limit == self.cache_limit and self.is_capped else peak
        return refusal, shortage

    def check_own(self, peak: int, values: int) -> None:
        """Raises if a client's own needs are more than the server has."""
        if values > self.cache_limit:
            flag = "--cache-limit" if self.is_capped else "--memory-limit"
            raise LimitExceeded(
                f"the values on the server would take {format_size(values)}, but its limit for them is "
                f"{format_size(self.cache_limit)}; free some, or raise the server's {flag}"
            )
        if peak > self.capacity:
            raise LimitExceeded(
                f"the call and the client's other values need {format_size(peak)} of memory, "
                f"but the server's limit is {format_size(self.capacity)}",
                lacks_memory=True,
            )

    def check_beside_others(self, client: Client, values: int) -> None:
        """For a call that has run, and whose sparse results may have turned out larger than its admission knew."""
        if self.is_capped and values > client.size:
            with self._store.lock:
                theirs = sum([x.size for x in self._others(client, time.monotonic())])
            if values + theirs > self.cache_limit:
                raise LimitExceeded(str(refusal_of("room for values", values, theirs, self.cache_limit)))

    def evict_for(self, claim: Claim, shortage: int, *, is_urgent: bool) -> bool:
        """Later clients that are stuck themselves give way at once. The others first get a moment to free some."""
        client, now = claim.client, time.monotonic()
        others = self._others(client, now)
        if not (claim.use.keeps_values and client.size) or any(x.is_being_evicted for x in (client, *others)):
            return False
        later = [x for x in others if x.values.nbytes and client.precedes(x, now)]
        later = [x for x in later if not x.is_irreplaceable and (is_urgent or x.is_waiting_for_room(now))]
        if sum([x.size for x in later]) < shortage:
            return False
        victim = max(later, key=lambda x: (x.is_waiting_for_room(now), x.since))
        self._store.empty(victim.values)
        victim.evicted_at, victim.wanted = now, max(victim.wanted, victim.peak)
        victim.is_being_evicted = bool(victim.promised)
        self.evictions += 1
        return True


class NoOccupants:
    """For the host's memory beside a GPU. Offloaded values give way there, so the device's admission counts them."""

    def leave_ample_room(self, claim: Claim, reserved: int) -> bool:
        return False

    def beside(self, claim: Claim) -> Occupancy:
        return Occupancy(0, 0)

    def evict_for(self, claim: Claim, shortage: int, *, is_urgent: bool) -> bool:
        return False
