"""Loads torch's CUDA build once, and forks processes that each get a stand-in of their own. It opens no device."""

import ctypes
import gc
import sys

from tests.support import zygote

if __name__ == "__main__":
    gc.disable()
    if sys.argv[1] == "server":
        zygote.preload_server()
        from triton.runtime.cache import triton_key

        # It hashes hundreds of megabytes, and keeps the result.
        triton_key()
    else:
        # Optimizers import this on first use.
        import torch._dynamo  # noqa: F401
    zygote.serve(ctypes.CDLL("libcudart.so.13").standin_attach)
