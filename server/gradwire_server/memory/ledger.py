"""The server's memory: what admitted calls and the cache may hold, together, and giving the rest back."""

import time
from collections.abc import Callable
from typing import TypeVar

import torch

from gradwire_server import devices
from gradwire_server.config import Config, ConfigError
from gradwire_server.memory import heap
from gradwire_server.memory.admission import Admission, Claim
from gradwire_server.memory.host import host_memory
from gradwire_server.memory.prediction import Needs
from gradwire_server.memory.store import Store

T = TypeVar("T")

# The rest is for torch itself, fragmentation and whatever else runs on the machine.
_HOST_SHARE = 0.6
_GPU_SHARE = 0.92
# This part of a GPU's cap is left for cuBLAS's workspaces, and for the gaps between the allocator's blocks.
_HEADROOM_SHARE = 1 / 8
_LEAST_HEADROOM = 128 << 20
# A limit as small as this could not spare that, so there the headroom comes on top.
_SMALL_LIMIT = 512 << 20
_CACHE_SHARE = 0.5
# An upload moves at most a window in each round trip, and gRPC opens it again only when half has been read.
_WINDOW_SHARE = 32
_LEAST_WINDOW = 4 << 20
_MOST_WINDOW = 32 << 20
# Claims must add up to this much before resident memory is worth measuring again.
_MEASURED_CLAIM = 4 << 20
_MEASURE_SECONDS = 0.005
_NEAR_LIMIT = 7 / 8


def _limit_gpu(device: torch.device, asked: int | None) -> int:
    """Caps what the process holds of the device, and gives the part of that which calls and the cache may take."""
    cap = asked or int(devices.free_gpu_memory(device) * _GPU_SHARE)
    limit = max(cap - max(int(cap * _HEADROOM_SHARE), _LEAST_HEADROOM), min(cap, _SMALL_LIMIT))
    devices.cap_gpu_memory(device, max(cap, limit + _LEAST_HEADROOM))
    return limit


class Memory:
    def __init__(self, config: Config, device: torch.device, owners: int) -> None:
        on_cpu = device.type == "cpu"
        host_limit = int(host_memory() * _HOST_SHARE)
        limit = (config.memory_limit or host_limit) if on_cpu else _limit_gpu(device, config.memory_limit)
        cache_limit = int(limit * _CACHE_SHARE) if config.cache_limit is None else config.cache_limit
        if cache_limit > limit:
            raise ConfigError(f"--cache-limit is {cache_limit} bytes, above the memory limit of {limit}")
        self.store = Store(cache_limit, config.cache_idle, owners)
        self.device = Admission("memory", limit, config.queue_limit, owners, self.store)
        # Beside a GPU, the tensors on their way in and out fill a second memory.
        self.staging = None if on_cpu else Admission("host memory", host_limit, config.queue_limit, owners)
        # How much a client may send on a stream before the server reads any of it.
        self.window = min(max((self.staging or self.device).limit // _WINDOW_SHARE, _LEAST_WINDOW), _MOST_WINDOW)
        self._idle_resident = heap.resident_bytes()
        self._used_since_tidy = self._is_tidy = False
        self._unmeasured = 0

    @property
    def waiting(self) -> int:
        return self.device.waiting + (self.staging.waiting if self.staging else 0)

    def make_room(self, claimed: int, owner: bytes) -> None:
        """Admitted calls come first: the cache and the allocator's spare memory give way."""
        self._used_since_tidy = True
        if (room := self.device.unclaimed) < self.store.limit:
            self.store.shrink_to(room, owner)
        self._unmeasured += claimed
        if self._unmeasured >= _MEASURED_CLAIM:
            self._unmeasured = 0
            self.rein_in_heap()

    def rein_in_heap(self) -> None:
        """The heap keeps freed memory, which is harmless only while every admitted call would fit on top of it."""
        host = self.staging or self.device
        spare = host.unclaimed - (heap.resident_bytes() - self._idle_resident)
        # Small blocks keep holes from merging, so a growing heap can reach several times what is in use.
        heap.allow_growth(spare > host.limit // 2)
        if spare < 0:
            heap.trim()

    def trim_near_limit(self) -> None:
        host = self.staging or self.device
        if heap.resident_bytes() - self._idle_resident > host.limit * _NEAR_LIMIT:
            heap.trim()

    def tidy(self) -> None:
        """Called now and then: expires idle entries, and gives spare memory back once calls have stopped."""
        self.store.expire()
        for admission in filter(None, (self.device, self.staging)):
            admission.forget_past_crowd()
        if self._used_since_tidy or self.device.reserved:
            self._used_since_tidy = self._is_tidy = False
        elif not self._is_tidy:
            heap.trim()
            self._is_tidy = True


class Reservation:
    """What one call holds. To kernels, this is the `Budget`."""

    def __init__(self, memory: Memory, owner: bytes, check: Callable[[], None], on_starved: Callable[[], None]) -> None:
        self._owner = owner
        self._check = check
        self._on_starved = on_starved
        self._memory = memory
        self._held = self._staged = self._other_live = 0
        self._measure_at = 0.0

    def check(self) -> None:
        self._check()
        # Earlier steps leave freed memory behind, in holes that later ones may not fit.
        if self._held >= _MEASURED_CLAIM and time.monotonic() > self._measure_at:
            self._memory.rein_in_heap()
            self._measure_at = time.monotonic() + _MEASURE_SECONDS

    def moved(self, chunk: T) -> T:
        """Passes on a chunk of the call's data. Each may fall into another hole of the heap, and leave it resident."""
        if self._held >= _MEASURED_CLAIM:
            self._memory.trim_near_limit()
        return chunk

    def admit(self, needs: Needs, buffered: int, other_live: int) -> None:
        """Waits until the call's memory is free, but evicts nothing before `make_room`.

        `buffered` is the host memory that the request takes up even while it waits, and `other_live` the size
        of the client's stored values that the call does not use but must not push out.
        """
        self._other_live = other_live
        # A call that can never fit the device must not wait for the host first.
        self._check_fits(needs.device)
        if self._memory.staging:
            self._memory.staging.acquire(Claim(self._owner, needs.host, 0, buffered), self._check)
            self._staged, buffered = needs.host, 0
        self._memory.device.acquire(Claim(self._owner, needs.device, 0, buffered), self._check)
        self._held = needs.device

    def make_room(self) -> None:
        self._memory.make_room(self._held, self._owner)
        self._measure_at = time.monotonic() + _MEASURE_SECONDS

    def reserve(self, nbytes: int) -> None:
        self._check_fits(self._held + nbytes)
        self._memory.device.acquire(Claim(self._owner, nbytes, self._held), self._keep_waiting)
        self._held += nbytes
        self._memory.make_room(nbytes, self._owner)

    def _check_fits(self, nbytes: int) -> None:
        self._memory.device.check_fits(nbytes, self._owner)
        if self._other_live:
            needer = "the call and the client's other values need"
            self._memory.device.check_fits(nbytes + self._other_live, self._owner, needer)

    def _keep_waiting(self) -> None:
        self._check()
        self._on_starved()

    def release(self) -> None:
        self._memory.device.release(self._held)
        if self._memory.staging:
            self._memory.staging.release(self._staged)
