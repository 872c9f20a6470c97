"""The server's memory: what admitted calls and the cache may hold, together, and giving the rest back."""

from collections.abc import Callable

import torch

from gradwire_protos.planning import Plan
from gradwire_server import cost, devices, heap
from gradwire_server.admission import Admission
from gradwire_server.cache import Cache
from gradwire_server.config import Config, ConfigError

# The rest is for torch itself, fragmentation and whatever else runs on the machine.
_HOST_SHARE = 0.6
_GPU_SHARE = 0.8
_CACHE_SHARE = 0.5
# Smaller claims cannot move resident memory by enough to be worth measuring it.
_MEASURED_CLAIM = 4 << 20


class Memory:
    def __init__(self, config: Config, device: torch.device) -> None:
        on_cpu = device.type == "cpu"
        limit = config.memory_limit or int(devices.total_memory(device) * (_HOST_SHARE if on_cpu else _GPU_SHARE))
        cache_limit = int(limit * _CACHE_SHARE) if config.cache_limit is None else config.cache_limit
        if cache_limit > limit:
            raise ConfigError(f"--cache-limit is {cache_limit} bytes, above the memory limit of {limit}")
        self.device = Admission(limit, config.queue_limit)
        # Beside a GPU, the tensors on their way in and out fill a second memory.
        host_limit = int(devices.host_memory() * _HOST_SHARE)
        self.staging = None if on_cpu else Admission(host_limit, config.queue_limit, "host memory")
        self.cache = Cache(cache_limit, config.cache_idle)
        self._idle_resident = heap.resident_bytes()
        self._used_since_tidy = self._is_tidy = False

    def make_room(self, claimed: int) -> None:
        """Admitted calls come first: the cache and the allocator's spare memory give way."""
        self._used_since_tidy = True
        self.cache.shrink_to(self.device.limit - self.device.reserved)
        host = self.staging or self.device
        if claimed >= _MEASURED_CLAIM and heap.resident_bytes() - self._idle_resident + claimed > host.limit:
            heap.trim()

    def tidy(self) -> None:
        """Called now and then: expires idle entries, and gives spare memory back once calls have stopped."""
        self.cache.shrink_to(self.cache.limit)
        if self._used_since_tidy or self.device.reserved:
            self._used_since_tidy = self._is_tidy = False
        elif not self._is_tidy:
            heap.trim()
            self._is_tidy = True


class Reservation:
    """What one call holds. To kernels, this is the `Budget`."""

    def __init__(self, memory: Memory, check: Callable[[], None]) -> None:
        self.check = check
        self._memory = memory
        self._held = self._staged = 0

    def admit(self, plan: Plan) -> None:
        if self._memory.staging:
            nbytes = cost.on_the_host(plan)
            self._memory.staging.acquire(nbytes, 0, self.check)
            self._staged = nbytes
        self.reserve(cost.of_call(plan))

    def reserve(self, nbytes: int) -> None:
        self._memory.device.acquire(nbytes, self._held, self.check)
        self._held += nbytes
        self._memory.make_room(nbytes)

    def release(self) -> None:
        self._memory.device.release(self._held)
        if self._memory.staging:
            self._memory.staging.release(self._staged)
