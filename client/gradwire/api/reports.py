"""What `Client.info` and `Client.stats` return."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Info:
    """A server's version, device, limits and memory use. Sizes are in bytes."""

    version: str
    device: str
    device_name: str
    torch_version: str
    memory_limit: int
    memory_reserved: int
    cache_limit: int
    cache_bytes: int
    cache_entries: int
    limits: dict[str, int]
    # For each job that has several kernels, the one in use.
    kernels: dict[str, str] = field(default_factory=dict)
    # The part of `cache_bytes` that has moved from a GPU to the host's memory.
    offloaded_bytes: int = 0
    # This client's share of `cache_bytes`, `cache_entries` and `offloaded_bytes`.
    client_bytes: int = 0
    client_entries: int = 0
    client_offloaded_bytes: int = 0
    # The part of `memory_limit` that other clients' values and calls leave for this client.
    room: int = 0
    # Whether the server is shutting down.
    draining: bool = False


@dataclass(frozen=True)
class Stats(Mapping[str, int]):
    """A client's totals so far. Each can be read as an attribute or by its name, as in `stats["round_trips"]`."""

    round_trips: int
    bytes_sent: int
    bytes_received: int
    replays: int
    checkpoints: int

    def __getitem__(self, name: str) -> int:
        total: int = vars(self)[name]
        return total

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __len__(self) -> int:
        return len(vars(self))
