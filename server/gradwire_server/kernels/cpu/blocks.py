"""Runs NumPy work on all cores. NumPy frees the interpreter while it sorts, compares and copies."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")

THREADS = torch.get_num_threads()
_pool = ThreadPoolExecutor(THREADS, thread_name_prefix="blocks")


def map_blocks(function: Callable[[T], R], blocks: Sequence[T]) -> list[R]:
    return list(_pool.map(function, blocks) if len(blocks) > 1 else map(function, blocks))
