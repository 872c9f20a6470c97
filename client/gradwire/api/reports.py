"""What `Client.info` and `Client.stats` return."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Info:
    """What a server says of itself. Sizes are in bytes."""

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
    # The parts of those three figures that this client holds.
    client_bytes: int = 0
    client_entries: int = 0
    client_offloaded_bytes: int = 0
    # What other clients' values, and their work, leave of `memory_limit`.
    room: int = 0
    draining: bool = False


@dataclass(frozen=True)
class Stats(Mapping[str, int]):
    """A client's totals, as attributes or by name."""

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
