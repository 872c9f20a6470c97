"""The GPU's backend: few launches, few waits for the device, and no sum whose order depends on timing."""

import threading
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import torch
from torch import Tensor

from gradwire_protos.ir.spec import Shape
from gradwire_server import backend
from gradwire_server.backend import AttentionForm, Backend, Middles, WindowTask
from gradwire_server.kernels.cuda import cusparse, efficient_attention
from gradwire_server.kernels.cuda.checked import Checked
from gradwire_server.kernels.plain import cg, keys, middles, products, window_middles
from gradwire_server.sparse import totals

# A slice of up to this many values fits in the registers of one program.
LONGEST_SHORT_SLICE = 4096
_CG_STEPS_PER_CHECK = 32
_LONGEST_BLOCK_SORT = 4096
# The most blocks in the second or third dim of a grid.
_LONGEST_GRID = 65_535
# How torch cuts up a reduction: a block works on this many results, and alone on up to this many values of each.
_LANES = 128
_LONGEST_UNSHARED_REDUCTION = 1000


def _accumulate(totals: Tensor, slots: Tensor, terms: Tensor) -> None:
    if totals.is_floating_point():
        # `index_add_` adds atomically, in an order that varies. This sorts the slots, and adds each run in order.
        totals.index_put_((slots,), terms, accumulate=True)
    else:
        totals.index_add_(0, slots, terms)


def _sort_workspace(count: int, length: int, itemsize: int) -> int:
    """A second buffer of the values and their positions. Long slices are sorted all together, and then by slice."""
    return count * (38 + 3 * itemsize if _LONGEST_BLOCK_SORT < length < count else 2 * (8 + itemsize))


def _cufft_workspace(spectrum_bytes: int, awkward_line_bytes: int) -> int:
    """cuFFT takes as much again as the data, and up to eight times as much at a length with a large prime factor."""
    return spectrum_bytes * (8 if awkward_line_bytes else 1) + 8 * awkward_line_bytes


# The backend with torch's own kernels alone.
PLAIN = Backend(
    name="plain",
    is_for_gpu=True,
    comparable=keys.comparable,
    quotient=keys.quotient,
    sort_keys=keys.sort_keys,
    sort_workspace=_sort_workspace,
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
    conjugate_gradients=lambda a, task: cg.conjugate_gradients(task, _CG_STEPS_PER_CHECK),
    substitute=products.substitute,
    find_middles=middles.find_middles,
    middles_workspace=middles.workspace,
    find_window_middles=window_middles.find_window_middles,
    windows_workspace=window_middles.workspace,
    window_block=window_middles.BLOCK,
    # torch clears its cache of cuFFT plans without taking the lock under which it uses them.
    fft_lock=threading.RLock(),
    fft_workspace=_cufft_workspace,
    needs_hermitian_input=True,
)


class _EfficientAttention:
    """A variant that has passed goes on serving after another fails, so that backward drops what forward dropped."""

    forward = staticmethod(efficient_attention.forward)
    backward = staticmethod(efficient_attention.backward)
    dropout_mask = staticmethod(efficient_attention.dropout_mask)

    def __init__(self, device: torch.device) -> None:
        self.checked = Checked("attention", efficient_attention.__name__, efficient_attention.run_plain, device)
        has_bfloat16 = torch.cuda.get_device_capability(device) >= (8, 0)
        self._types = (torch.float32, torch.float16, *[torch.bfloat16] * has_bfloat16)

    def _takes(self, form: AttentionForm) -> bool:
        unit = efficient_attention.ALIGNMENT // form.dtype.itemsize
        is_aligned = not (form.features % unit or form.value_features % unit)
        return form.dtype in self._types and is_aligned and max(form.batch, form.heads) <= _LONGEST_GRID

    def suits(self, form: AttentionForm, *, for_bias: bool = False) -> bool:
        return self._takes(form) and not self.checked.fault

    def serves(self, form: AttentionForm, *, for_bias: bool = False) -> bool:
        return self._takes(form) and self.checked.passes(efficient_attention.AttentionVariant(form.dtype, *form[3:]))


def _reduce_workspace(most_blocks: int, values: int, results: int, itemsize: int) -> int:
    """torch shares a long reduction among blocks until the device is full, and gives each block a row for each lane."""
    if values < _LONGEST_UNSHARED_REDUCTION * results:
        return 0
    to_fill_the_device = min(2 * values * min(results, _LANES) ** 2 // _LANES**2, 2 * most_blocks * _LANES**2)
    return itemsize * (max(to_fill_the_device, values // 4) + results * _LANES)


def without_triton(device: torch.device) -> Backend:
    if device.type != "cuda":
        return PLAIN
    fused, properties = _EfficientAttention(device), torch.cuda.get_device_properties(device)
    most_blocks = properties.multi_processor_count * properties.max_threads_per_multi_processor // _LANES
    return replace(
        PLAIN,
        is_cuda=True,
        fused_attention=fused,
        reduce_workspace=partial(_reduce_workspace, most_blocks),
        hand_written=lambda: {"attention": fused.checked.state("fused")},
    )


def with_triton(device: torch.device) -> Backend:
    """Builds the hand-written kernels, and compares each with its plain version on this device."""
    plain = without_triton(device)
    # The plain sums that a kernel is compared with ask the active backend how to accumulate.
    backend.activate(plain)
    sums = Checked("sums by index", f"{__name__}.triton_sums", totals.add_runs, device)
    short = Checked("nanmedian of short slices", f"{__name__}.triton_short_middles", PLAIN.find_middles, device)
    long = Checked("nanmedian of long slices", f"{__name__}.triton_long_middles", PLAIN.find_middles, device)
    small = Checked("nanmedian of small windows", f"{__name__}.triton_window_middles", window_middles.by_groups, device)
    multiply = Checked("sparse times dense", f"{__name__}.triton_multiply", PLAIN.multiply, device)

    def for_length(length: int) -> Checked[Middles]:
        return short if length <= LONGEST_SHORT_SLICE else long

    def middles_workspace(shape: Shape, itemsize: int, with_positions: bool) -> int:
        outer, length, inner = shape
        if for_length(length).fault:
            return PLAIN.middles_workspace(shape, itemsize, with_positions)
        # Selection keeps 256 counts for each byte of a slice's type, and three numbers for each chunk.
        return 0 if for_length(length) is short else outer * inner * (2048 * itemsize + 24) + prod(shape) // 128

    def find_middles(slices: Tensor, with_positions: bool) -> Middles:
        return for_length(slices.shape[1])(slices, with_positions)

    def find_window_middles(task: WindowTask) -> list[Tensor]:
        if window_middles.is_long_line(task.size):
            return window_middles.by_wavelet(task)
        return small(task) if prod(task.size) <= LONGEST_SHORT_SLICE else window_middles.by_groups(task, find_middles)

    def windows_workspace(shape: Shape, size: Shape, itemsize: int, sides: int) -> int:
        if window_middles.is_long_line(size) or prod(size) > LONGEST_SHORT_SLICE:
            return window_middles.workspace(shape, size, itemsize, sides, middles_workspace)
        if small.fault:
            return window_middles.workspace(shape, size, itemsize, sides)
        return window_middles.listing_workspace(shape, size)

    kernels: tuple[Checked[Any], ...] = short, long, small, multiply, sums
    return replace(
        plain,
        name="cuda",
        add_runs=sums,
        adds_runs_in_place=lambda: not sums.fault,
        multiply=multiply,
        find_middles=find_middles,
        middles_workspace=middles_workspace,
        find_window_middles=find_window_middles,
        windows_workspace=windows_workspace,
        hand_written=lambda: {each.name: each.state() for each in kernels} | plain.hand_written(),
    )
