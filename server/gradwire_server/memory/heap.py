"""Makes glibc keep freed memory for the next call, since page faults on fresh buffers cost more than most kernels."""

import ctypes
import mmap
import os
import platform

import psutil

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_MMAP_MAX = -4
_M_ARENA_MAX = -8
_libc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
# Above the size of a chunk, whose buffers are always worth reusing.
_MAPPED_BYTES = 3 << 19
_MAPPED_BLOCKS = 65_536
_statm = os.open("/proc/self/statm", os.O_RDONLY) if _libc else None
# The sizes of the slivers that aligning to 64 bytes can cut off. A thread's cache holds seven blocks of each.
_SLIVER_REQUESTS = (24, 40, 56, 72, 88, 104) * 7

if _libc:
    # These calls are short, so they keep the interpreter's lock, which another thread might be slow to give back.
    _malloc = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)(("malloc", _libc))
    _free = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("free", _libc))


def reuse_freed_memory() -> None:
    """Must run before any thread starts, because other arenas map large blocks afresh regardless."""
    if _libc:
        _libc.mallopt(_M_ARENA_MAX, 1)
        _libc.mallopt(_M_MMAP_MAX, 0)
        _libc.mallopt(_M_MMAP_THRESHOLD, _MAPPED_BYTES)
        _libc.mallopt(_M_TRIM_THRESHOLD, -1)


def allow_growth(is_allowed: bool) -> None:
    """Without growth, a large block that fits no hole is mapped on its own, and goes back as soon as it is freed."""
    if _libc:
        _libc.mallopt(_M_MMAP_MAX, 0 if is_allowed else _MAPPED_BLOCKS)


def release_slivers() -> None:
    """Lets a freed tensor's memory serve the next tensor of its size.

    To align a block, glibc takes a slightly larger one and cuts a sliver off each end. The slivers may go to the
    thread's cache of small blocks, where they count as in use. The hole that the block leaves is then just too small
    for the same request, and the heap grows instead. So this pushes them out of the cache, with other blocks.
    """
    if _libc:
        cached, others = (list(map(_malloc, _SLIVER_REQUESTS)) for _ in range(2))
        for block in others + cached:
            _free(block)


def trim() -> None:
    """Gives the freed memory back to the system."""
    if _libc:
        _libc.malloc_trim(0)


def resident_bytes() -> int:
    # Admission asks often, and psutil would open and parse the file each time.
    if _statm is None:
        return psutil.Process().memory_info().rss
    return int(os.pread(_statm, 64, 0).split()[1]) * mmap.PAGESIZE
