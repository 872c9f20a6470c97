"""What one call holds of the server's memory, from its admission to its last chunk."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from torch import Tensor

from gradwire_protos.errors import LimitExceeded
from gradwire_protos.sizes import format_size
from gradwire_server.memory import set_ups
from gradwire_server.memory.admission import Admission
from gradwire_server.memory.claims import PATIENCE_SECONDS, Claim
from gradwire_server.memory.clients import Entry
from gradwire_server.memory.ledger import MEASURED_CLAIM, Memory
from gradwire_server.memory.sharing import growth_of

T = TypeVar("T")

_MEASURE_SECONDS = 0.005


def _room_in(memory: Admission, nbytes: int, taken: int = 0) -> int:
    """`taken` is what other owners' pins keep for themselves."""
    if nbytes > memory.limit - taken:
        others = f", of which other tokens' values take {format_size(taken)}" * bool(taken)
        raise LimitExceeded(
            f"the call needs {format_size(nbytes)} of {memory.what}, "
            f"but the server's limit is {format_size(memory.limit)}{others}",
            lacks_memory=True,
        )
    return memory.limit - taken


class Reservation:
    """To kernels, this is the `Budget`. `admit`, `promise` and `release` are called under the store's lock.

    `other_live` is `Flush.other_live_bytes`. Of live values, the server keeps its own count.
    """

    def __init__(
        self, memory: Memory, claim: Claim, other_live: int, check: Callable[[], None], on_starved: Callable[[], None]
    ) -> None:
        self._memory, self._claim, self._client = memory, claim, claim.client
        self._other_live = other_live
        self._check = check
        self._on_starved = on_starved
        self._staged: Claim | None = None
        self._is_admitted = False
        self._held = self._beside_gpu = self._growth = self._other_values = 0
        self._measure_at = 0.0

    def check(self) -> None:
        self._check()
        # Earlier steps leave freed memory behind, in holes that later ones may not fit.
        if self._held >= MEASURED_CLAIM and time.monotonic() > self._measure_at:
            self._memory.rein_in_heap()
            self._measure_at = time.monotonic() + _MEASURE_SECONDS

    def moved(self, chunk: T) -> T:
        """Passes on a chunk of the call's data. Each may fall into another hole of the heap, and leave it resident."""
        if self._held >= MEASURED_CLAIM:
            self._memory.trim_near_limit()
        return chunk

    def admit(self, host_bytes: int) -> None:
        """Waits until the call's memory is free, or can be freed by `make_room`."""
        claim, staging = self._claim, self._memory.staging
        self._client.begin_call(time.monotonic(), keeps_values=claim.use.keeps_values)
        if staging:
            # A call that can never fit the device must not wait for the host first.
            self._room_for_claim()
            staged = replace(claim, nbytes=host_bytes)
            staging.acquire(staged, lambda: _room_in(staging, host_bytes), self._check)
            self._staged, claim.buffered = staged, 0
        self._memory.device.acquire(claim, self._room_for_claim, self._check)
        self._held, self._is_admitted = claim.nbytes, True

    def _room_for_claim(self) -> int:
        return self._memory.device.limit if self._claim.use.is_read else self._room_for(self._claim.nbytes)

    def _room_for(self, nbytes: int) -> int:
        # A run that is under way does not yield to pins that came after it.
        is_running = self._claim.use.keeps_values and self._client.size
        taken = 0 if is_running else self._memory.eviction.cache_protected_from(self._client.owner)
        room = _room_in(self._memory.device, nbytes, taken)
        if others := self._other_live + self._other_values:
            self._memory.occupants.check_own(nbytes + others, 0)
        return room

    def _note_peak(self) -> None:
        client, occupants = self._client, self._memory.occupants
        client.note_peak(peak := self._held + self._other_values, time.monotonic())
        if peak > occupants.largest_peak:
            occupants.largest_peak = peak

    def promise(self, operands: dict[int, Entry]) -> None:
        """Has other clients allow for this call from now on, and for what it will keep."""
        use, values = self._claim.use, self._client.values
        if values.nbytes:
            self._other_values = values.nbytes - sum([x.nbytes for x in set(operands.values()) if x.pool is values])
        self._note_peak()
        if use.keeps_values:
            growth = growth_of(self._claim, operands)
            self._client.promise(self, values.nbytes + growth, time.monotonic())
            self._growth = max(growth, 0)
            self._memory.occupants.growing += self._growth

    def make_room(self) -> None:
        self._memory.make_room(self._held, self._client, may_refuse=not self._claim.use.is_read)
        self._measure_at = time.monotonic() + _MEASURE_SECONDS

    def reserve(self, nbytes: int) -> None:
        """For a need that only the data has shown."""
        more = Claim(self._client, self._claim.use, (), nbytes, held=self._held, patience=PATIENCE_SECONDS)
        with self._memory.store.lock:
            self._memory.device.acquire(more, lambda: self._room_for(self._held + nbytes), self._keep_waiting)
            self._held += nbytes
            self._note_peak()
        self._memory.make_room(nbytes, self._client)

    def reserve_beside_gpu(self, nbytes: int) -> None:
        staging, staged = self._memory.staging, self._staged
        if staging and staged and nbytes > self._beside_gpu:
            held = staged.nbytes + self._beside_gpu
            more = Claim(self._client, staged.use, (), nbytes - self._beside_gpu, held=max(held, 1))
            with self._memory.store.lock:
                staging.acquire(more, lambda: _room_in(staging, staged.nbytes + nbytes), self._keep_waiting)
                self._beside_gpu = nbytes
            self._memory.make_room(0, self._client)

    def recall(self, key: bytes) -> Tensor | None:
        return set_ups.recall(self._memory.store, self._client, key)

    def remember(self, key: bytes, set_up: Tensor) -> None:
        set_ups.remember(self._memory.store, self._client, key, set_up)
        self._memory.make_room(0, self._client)

    def grow_to(self, nbytes: int) -> None:
        if nbytes > self._held:
            self.reserve(nbytes - self._held)

    def _keep_waiting(self) -> None:
        self._check()
        self._on_starved()

    def release(self) -> None:
        memory, client = self._memory, self._client
        if self._is_admitted:
            memory.device.release(self._claim, self._held)
        if memory.staging and self._staged:
            memory.staging.release(self._staged, self._staged.nbytes + self._beside_gpu)
        client.end_call(time.monotonic())
        client.promised.pop(self, None)
        memory.occupants.growing -= self._growth
        if client.is_being_evicted and not client.promised:
            memory.store.empty(client.values)
            client.is_being_evicted = False
        if client.has_left:
            memory.leave(client)
        if memory.store.nbytes > memory.occupants.cache_limit:
            memory.eviction.shrink_all(memory.occupants.cache_limit, client.owner)
