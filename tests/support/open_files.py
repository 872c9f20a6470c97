"""The regular files that this process has open, while other threads may open and close some."""

import os
import stat
from contextlib import suppress


def bytes_and_descriptors():
    """A mapping has a descriptor of its own, so a file may have several."""
    sizes, descriptors = {}, 0
    for descriptor in range(3, 256):
        with suppress(OSError):
            if stat.S_ISREG((status := os.fstat(descriptor)).st_mode):
                sizes[status.st_ino] = status.st_size
                descriptors += 1
    return sum(sizes.values()), descriptors
