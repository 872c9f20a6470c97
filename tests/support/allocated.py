"""The bytes that a process has allocated and not freed, which unlike its resident memory show the smallest leak.

It takes glibc, and PYTHONMALLOC=malloc. Run as a module, this is a real server that prints the number on SIGUSR1.
"""

import ctypes
import gc
import signal

ENVIRONMENT = {"PYTHONMALLOC": "malloc"}
_FIELDS = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"


class _Mallinfo2(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_size_t) for name in _FIELDS.split())


def is_measurable():
    return hasattr(ctypes.CDLL(None), "mallinfo2")


def allocated_bytes():
    gc.collect()
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = _Mallinfo2
    heap = mallinfo2()
    return heap.uordblks + heap.hblkhd


if __name__ == "__main__":
    from gradwire_server import cli

    signal.signal(signal.SIGUSR1, lambda *signal_and_frame: print(allocated_bytes(), flush=True))
    cli.main()
