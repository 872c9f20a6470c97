"""The GPU's side: few launches, few waits for the device, and no sum whose order depends on timing."""

import threading
from dataclasses import replace
from functools import partial
from math import prod

import torch
from torch import Tensor

from gradwire_protos.ir.spec import Shape
from gradwire_server.backend import Backend, Middles
from gradwire_server.kernels.cuda import cusparse
from gradwire_server.kernels.cuda.checked import Checked
from gradwire_server.kernels.plain import descent, keys, middles

# A slice of up to this many values fits in the registers of one program.
LONGEST_SHORT_SLICE = 4096
_CG_STEPS_PER_LOOK = 32


def _accumulate(totals: Tensor, slots: Tensor, terms: Tensor) -> None:
    if totals.is_floating_point():
        # `index_add_` adds atomically, in an order that varies. This sorts the slots, and adds each run in order.
        totals.index_put_((slots,), terms, accumulate=True)
    else:
        totals.index_add_(0, slots, terms)


def _cufft_workspace(spectrum_bytes: int, awkward_line_bytes: int) -> int:
    """cuFFT takes as much again as the data, and up to eight times as much at a length with a large prime factor."""
    return spectrum_bytes * (8 if awkward_line_bytes else 1) + 8 * awkward_line_bytes


# The side with torch's own kernels alone.
PLAIN = Backend(
    name="plain",
    defers_checks=True,
    quotient=keys.quotient,
    sort_keys=keys.sort_keys,
    # A second buffer of the values and of their positions, and as much again to sort by slice.
    sort_workspace=lambda count, length, itemsize: 2 * count * (8 + itemsize),
    require_sortable=keys.require_sortable,
    offsets=keys.offsets,
    union=keys.union,
    intersection=keys.intersection,
    add_sparse=None,
    accumulate=_accumulate,
    accumulate_workspace=56,
    most_repeats=len,
    multiply=cusparse.multiply,
    sample=cusparse.sample,
    multiply_sparse=None,
    descend=partial(descent.descend, steps_per_look=_CG_STEPS_PER_LOOK),
    find_middles=middles.find_middles,
    middles_workspace=middles.workspace,
    # torch clears its cache of cuFFT plans without taking the lock under which it uses them.
    fft_lock=threading.RLock(),
    fft_workspace=_cufft_workspace,
    needs_hermitian_input=True,
)


def with_triton(device: torch.device) -> Backend:
    """Builds the hand-written kernels, and compares each with its plain version on this device."""
    short = Checked("nanmedian of short slices", f"{__name__}.triton_short_middles", PLAIN.find_middles, device)
    long = Checked("nanmedian of long slices", f"{__name__}.triton_long_middles", PLAIN.find_middles, device)
    multiply = Checked("sparse times dense", f"{__name__}.triton_multiply", PLAIN.multiply, device)

    def for_length(length: int) -> Checked[Middles]:
        return short if length <= LONGEST_SHORT_SLICE else long

    def middles_workspace(shape: Shape, itemsize: int, with_positions: bool) -> int:
        outer, length, inner = shape
        if for_length(length).fault:
            return PLAIN.middles_workspace(shape, itemsize, with_positions)
        # Selection keeps 256 counts for each byte of a slice's type, and three numbers for each chunk.
        return 0 if for_length(length) is short else outer * inner * (2048 * itemsize + 24) + prod(shape) // 256

    return replace(
        PLAIN,
        name="cuda",
        multiply=multiply,
        find_middles=lambda slices, with_positions: for_length(slices.shape[1])(slices, with_positions),
        middles_workspace=middles_workspace,
        hand_written=lambda: {kernel.name: kernel.state() for kernel in (short, long, multiply)},
    )
