"""Tells running out of memory from other errors. Each library below torch has its own words for it."""

import torch

_SIGNS = (
    "can't allocate memory",
    "out of memory",
    "bad_alloc",
    "_ALLOC_FAILED",
    "not enough memory",
    # cuFFT says this when it has no room to make a plan.
    "CUFFT_INTERNAL_ERROR",
)


def is_out_of_memory(error: Exception) -> bool:
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    return isinstance(error, RuntimeError) and any(sign in str(error) for sign in _SIGNS)
