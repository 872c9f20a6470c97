"""Runs NumPy work on all cores. NumPy frees the interpreter while it sorts, compares and copies."""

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
    return list(_pool.map(function, blocks) if len(blocks) > 1 else map(function, blocks))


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
