"""When MKL does a Fourier transform by Bluestein's longer convolution, and the memory which that takes.

MKL does not say. These rules come from measuring it, and `tests/memory` holds them to that.
"""

from gradwire_server.kernels.cpu.blocks import THREADS

# By the size of a complex value, the largest prime factor for which it has a direct algorithm.
_LARGEST_RADIX = {8: 50, 16: 90}
# One further factor may be as large as the first of these, in a length that is a multiple of the second.
_LAST_FACTOR = {8: (150, 4), 16: (150, 2)}
# `engine/threads.py` may keep a transform with a large prime factor on one thread, but not if it is longer than this.
# `tests/serving/test_threads.py` holds the two together.
LONGEST_ON_ONE_THREAD = 36_000
# A line as short as this takes too little to matter.
SHORT_LINE = 1 << 11


def _without_factors(length: int, largest: int) -> int:
    for factor in range(2, min(largest, length) + 1):
        while length % factor == 0:
            length //= factor
    return length


def convolved(length: int, count: int, itemsize: int, *, is_real: bool) -> tuple[int, int]:
    """For `count` lines, each in one piece: the length of those that go that way, or 0, and how many do at once."""
    is_shared = count == 1 and THREADS > 1 and length > LONGEST_ON_ONE_THREAD
    # An even number of real values is transformed as half as many complex ones.
    is_halved = is_real and length % 2 == 0
    length //= 1 + is_halved
    rest, (largest, multiple) = _without_factors(length, _LARGEST_RADIX[itemsize]), _LAST_FACTOR[itemsize]
    if rest == 1 or (rest <= largest and length % multiple == 0):
        return 0, 0
    if is_shared and (is_halved or not is_real):
        # The threads share a lone line as a matrix, with its largest factor along the rows, if that has enough of them.
        row = max(_without_factors(rest, SHORT_LINE), SHORT_LINE)
        if length >= (4 if is_real else 2) * row:
            return row, min(THREADS, length // row)
    if count == 1 and is_halved:
        # Such a line takes as much as two others, and a short one as much as four.
        return length, 2 if length > LONGEST_ON_ONE_THREAD else 4
    return length, min(THREADS, count)


def workspace(all_lines_bytes: int, line_bytes: int) -> int:
    """The chirp, its spectrum at a power of two of twice the length, and such a buffer for each line under way."""
    if not line_bytes:
        return 0
    count = all_lines_bytes // line_bytes
    return (1 + count) * (1 << (2 * line_bytes - 1).bit_length()) + (2 + count) * line_bytes
