"""Makes glibc keep freed memory for the next call, since page faults on fresh buffers cost more than most kernels."""

import ctypes
import platform

import psutil

_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_M_ARENA_MAX = -8
_libc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def reuse_freed_memory() -> None:
    """Must run before any thread starts, because other arenas map large blocks afresh regardless."""
    if _libc:
        _libc.mallopt(_M_ARENA_MAX, 1)
        _libc.mallopt(_M_MMAP_MAX, 0)
        _libc.mallopt(_M_TRIM_THRESHOLD, -1)


def trim() -> None:
    """Gives the freed memory back to the system."""
    if _libc:
        _libc.malloc_trim(0)


def resident_bytes() -> int:
    return psutil.Process().memory_info().rss
