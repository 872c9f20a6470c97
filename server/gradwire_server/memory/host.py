"""How much of the host's memory this process may use."""

from collections.abc import Iterator
from pathlib import Path

import psutil


def host_memory(root: Path = Path("/")) -> int:
    """The machine's memory, or less where a container or a systemd unit's `MemoryMax` says so."""
    texts = (path.read_text().strip() for path in _cgroup_limit_files(root) if path.exists())
    return min([psutil.virtual_memory().total, *(int(text) for text in texts if text.isdigit())])


def _cgroup_limit_files(root: Path) -> Iterator[Path]:
    """A limit may be set on the process's own control group, or on any group above it."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, name = line.split(":", 2)
        group = Path(name.lstrip("/"))
        for folder in (group, *group.parents):
            if not controllers:
                yield root / "sys/fs/cgroup" / folder / "memory.max"
            elif "memory" in controllers.split(","):
                yield root / "sys/fs/cgroup/memory" / folder / "memory.limit_in_bytes"
