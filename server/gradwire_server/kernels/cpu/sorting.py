"""Sorts distinct words in place on all cores: by NumPy's quicksort where that is fast, and otherwise by a radix sort.

NumPy's beats the radix sort if it has vector code that suits the processor, and else takes several times as long.
The processor's flags do not tell which: Zen 4 has AVX-512, and is among the slow ones. Both give the same order.
"""

import time
from collections.abc import Callable
from functools import cache
from itertools import pairwise
from math import ceil

import numpy as np

from gradwire_protos.ir.indices import Array
from gradwire_server.kernels.cpu import sparsetools
from gradwire_server.kernels.cpu.blocks import THREADS, map_blocks

# Fewer words than this are not worth handing to another thread.
_BLOCK_WORDS = 1 << 17
_DIGIT_BITS = 12
# Fewer words than this are not worth a radix sort's passes.
_FEW_WORDS = 1 << 14


def _halves(words: Array) -> tuple[Array, Array]:
    """Moves the smaller half of the words to the front."""
    middle = len(words) // 2
    words.partition(middle)
    return words[:middle], words[middle:]


def _quicksort(words: Array) -> None:
    parts = [words]
    while len(parts) < THREADS and len(parts[0]) >= _BLOCK_WORDS:
        parts = [half for pair in map_blocks(_halves, parts) for half in pair]
    map_blocks(np.ndarray.sort, parts)


def _sort_by_digit(words: Array, spare: Array, shift: int, bits: int) -> None:
    """One stable pass. Each block is sorted by itself into `spare`, and then the blocks' runs are merged."""
    radix, starts = 1 << bits, range(0, len(words), _BLOCK_WORDS)
    # The length of each digit's run in each block.
    lengths = np.empty((len(starts), radix), np.int64)

    def sort_block(start: int) -> None:
        block = slice(start, start + _BLOCK_WORDS)
        digits = np.right_shift(words[block], shift, out=np.empty(len(words[block]), np.int32), casting="unsafe")
        digits &= radix - 1
        lengths[start // _BLOCK_WORDS] = np.diff(sparsetools.counting_sort(words[block], digits, radix, spare[block]))

    map_blocks(sort_block, starts)
    # Once merged, the runs of digit 0 in all blocks come first, and then those of digit 1.
    merged = np.arange(lengths.size).reshape(lengths.shape).T.ravel()
    edges, merged_edges = (np.concatenate([[0], each.cumsum()]) for each in (lengths, lengths.T))

    def merge(span: tuple[int, int]) -> None:
        first, last = span
        sparsetools.gather_runs(spare, edges, merged[first:last], words[merged_edges[first] : merged_edges[last]])

    map_blocks(merge, list(pairwise([*merged_edges.searchsorted(starts), len(merged)])))


def _radix_sort(words: Array, spare: Array, bits: range) -> None:
    width = ceil(len(bits) / ceil(len(bits) / _DIGIT_BITS))
    for shift in bits[::width]:
        _sort_by_digit(words, spare, shift, width)


@cache
def _is_quicksort_faster() -> bool:
    """A trial of a few milliseconds, on keys such as those of a large matrix."""
    bits = range(3 * _DIGIT_BITS)
    sample = np.random.default_rng(0).integers(1 << len(bits), size=2 * _FEW_WORDS)

    def seconds(sort: Callable[[Array], None]) -> float:
        began = time.thread_time()
        sort(sample.copy())
        return time.thread_time() - began

    sorts = _quicksort, lambda words: _radix_sort(words, np.empty_like(words), bits)
    quick, radix = (min(seconds(sort) for _ in range(3)) for sort in sorts)
    return quick < radix


def sort_words(words: Array, spare: Array, bits: range) -> None:
    """The words are int64, set no bit above `bits`, and are in order by the bits below. It may overwrite `spare`."""
    if len(words) < _FEW_WORDS or _is_quicksort_faster():
        _quicksort(words)
    else:
        _radix_sort(words, spare, bits)
