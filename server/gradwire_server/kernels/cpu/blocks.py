"""Runs NumPy work on all cores. NumPy frees the interpreter while it sorts, compares and copies."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from math import ceil
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from gradwire_protos.ir.indices import Array

T = TypeVar("T")
R = TypeVar("R")

THREADS = torch.get_num_threads()
# A step of up to this many multiplications runs on one thread, and takes it a few tenths of a millisecond.
ONE_THREAD_MULTIPLICATIONS = 1 << 23
_pool = ThreadPoolExecutor(THREADS, thread_name_prefix="blocks")


def map_blocks(function: Callable[[T], R], blocks: Sequence[T]) -> list[R]:
    """The calling thread takes blocks too. Threads that it only woke would often start out on one core."""
    results: dict[int, R] = {}
    waiting = enumerate(blocks)

    def work() -> None:
        for position, block in waiting:
            results[position] = function(block)

    helpers = [_pool.submit(work) for _ in range(min(THREADS, len(blocks)) - 1)]
    try:
        work()
    finally:
        # After an error, no further block starts, and none is still running when the call's memory is given back.
        deque(waiting, maxlen=0)
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    return [results[position] for position in range(len(blocks))]


def joined(parts: Sequence[Array]) -> Tensor:
    """The vectors end to end, in new memory."""
    edges = list(accumulate(map(len, parts), initial=0))
    whole = np.empty(edges[-1], parts[0].dtype)
    step = ceil(len(parts) / THREADS)

    def copy(start: int) -> None:
        stop = min(start + step, len(parts))
        np.concatenate(parts[start:stop], out=whole[edges[start] : edges[stop]])

    map_blocks(copy, range(0, len(parts), step))
    return torch.from_numpy(whole)
