"""The server's memory: what admitted calls and stored entries may hold, together, and giving the rest back."""

import torch

from gradwire_server import devices
from gradwire_server.config import Config, ConfigError
from gradwire_server.memory import heap
from gradwire_server.memory.admission import Admission
from gradwire_server.memory.clients import Client
from gradwire_server.memory.eviction import Eviction
from gradwire_server.memory.host import host_memory
from gradwire_server.memory.sharing import DeviceOccupants, NoOccupants, refusal_of
from gradwire_server.memory.store import Store

# The rest is for torch itself, fragmentation and whatever else runs on the machine.
_HOST_SHARE = 0.6
_GPU_SHARE = 0.92
# This part of a GPU's cap is left for cuBLAS's workspaces, and for the gaps between the allocator's blocks.
_HEADROOM_SHARE = 1 / 8
_LEAST_HEADROOM = 128 << 20
# A limit as small as this could not spare that, so there the headroom comes on top.
_SMALL_LIMIT = 512 << 20
# Of the host's limit. The rest is for tensors in transit.
_OFFLOAD_SHARE = 7 / 8
# Of the memory limit: what the tokens' guaranteed shares of the cache come to, unless --cache-limit says.
_CACHE_SHARE = 0.5
# An upload moves at most a window in each round trip, and gRPC opens it again only when half has been read.
_WINDOW_SHARE = 32
_LEAST_WINDOW = 4 << 20
_MOST_WINDOW = 32 << 20
# Claims must add up to this much before resident memory is worth measuring again.
MEASURED_CLAIM = 4 << 20
_NEAR_LIMIT = 7 / 8


def _limit_gpu(device: torch.device, asked: int | None) -> int:
    """Caps what the process holds of the device, and gives the part of that which calls and the cache may take."""
    cap = asked or int(devices.free_gpu_memory(device) * _GPU_SHARE)
    limit = max(cap - max(int(cap * _HEADROOM_SHARE), _LEAST_HEADROOM), min(cap, _SMALL_LIMIT))
    devices.cap_gpu_memory(device, max(cap, limit + _LEAST_HEADROOM))
    return limit


class Memory:
    def __init__(self, config: Config, device: torch.device, owners: int) -> None:
        on_cpu, self._device = device.type == "cpu", device
        host_limit = config.host_memory_limit or int(host_memory() * _HOST_SHARE)
        limit = (config.memory_limit or host_limit) if on_cpu else _limit_gpu(device, config.memory_limit)
        if (config.cache_limit or 0) > limit:
            raise ConfigError(f"--cache-limit is {config.cache_limit} bytes, above the memory limit of {limit}")
        self._offload_limit = 0 if on_cpu else int(host_limit * _OFFLOAD_SHARE)
        self.store = store = Store()
        shared = int(limit * _CACHE_SHARE) if config.cache_limit is None else config.cache_limit
        self.eviction = Eviction(store, shared // owners if owners > 1 else 0, config.cache_idle, self._room_on_host)
        self.occupants = DeviceOccupants(store, self.eviction, limit, self._offload_limit, config.cache_limit)
        self.device = Admission("memory", limit, config.queue_limit, owners, self.occupants, store.lock)
        # Beside a GPU, the tensors on their way in and out fill a second memory.
        self.staging: Admission | None = None
        if not on_cpu:
            self.staging = Admission("host memory", host_limit, config.queue_limit, owners, NoOccupants(), store.lock)
        # How much a client may send on a stream before the server reads any of it.
        self.window = min(max((self.staging or self.device).limit // _WINDOW_SHARE, _LEAST_WINDOW), _MOST_WINDOW)
        self._idle_resident = heap.resident_bytes()
        self._used_since_tidy = self._is_tidy = False
        self._unmeasured = 0

    @property
    def waiting(self) -> int:
        return self.device.waiting + (self.staging.waiting if self.staging else 0)

    def _room_on_host(self) -> int:
        return min(self._offload_limit, self.staging.limit - self.staging.reserved) if self.staging else 0

    def make_room(self, claimed: int, client: Client, *, may_refuse: bool = False) -> None:
        """For an admitted call, entries and the allocator's spare memory give way."""
        self._used_since_tidy = True
        if self.store.offloaded_bytes > self._room_on_host():
            self.eviction.shrink_host(self._device, self.device.unclaimed, client.owner)
        is_short = self.store.idle_bytes > self.device.unclaimed()
        if is_short and not self.eviction.shrink_device(self.device.unclaimed, client) and may_refuse:
            # Tensors move whole, so fewer may have fitted the host than admission expected.
            taken = self.store.idle_bytes + self.device.reserved - claimed
            if self.staging and taken + claimed > self.device.limit:
                raise refusal_of("memory", claimed, taken, self.device.limit)
        self._unmeasured += claimed
        if self._unmeasured >= MEASURED_CLAIM:
            self._unmeasured = 0
            self.rein_in_heap()

    def clear_device(self, client: Client) -> None:
        """Frees all that can be freed without harm."""
        self.eviction.shrink_device(lambda: 0, client)
        devices.release_cached_memory(self._device)
        heap.trim()

    def leave(self, client: Client) -> None:
        with self.store.lock:
            client.has_left = True
            self.store.empty(client.values)

    def rein_in_heap(self) -> None:
        """The heap keeps freed memory, which is harmless only while every admitted call would fit on top of it."""
        host = self.staging or self.device
        spare = host.unclaimed() - (heap.resident_bytes() - self._idle_resident)
        # Small blocks keep holes from merging, so a growing heap can reach several times what is in use.
        heap.allow_growth(spare > host.limit // 2)
        heap.release_slivers()
        if spare < 0:
            heap.trim()

    def trim_near_limit(self) -> None:
        host = self.staging or self.device
        if heap.resident_bytes() - self._idle_resident > host.limit * _NEAR_LIMIT:
            heap.trim()

    def tidy(self) -> None:
        """Called now and then: expires idle entries, and gives spare memory back once calls have stopped."""
        self.eviction.expire()
        self.store.forget_past_clients()
        self.occupants.forget_past_peaks()
        with self.store.lock:
            for admission in filter(None, (self.device, self.staging)):
                admission.forget_past_burst()
        if self.staging and self.eviction.offload_unused():
            devices.release_cached_memory(self._device)
        if self._used_since_tidy or self.device.reserved:
            self._used_since_tidy = self._is_tidy = False
        elif not self._is_tidy:
            heap.trim()
            self._is_tidy = True
