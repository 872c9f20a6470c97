"""The temporaries, in bytes, of what many kernels do: sorting, merging, adding up by index and checking an index."""

from math import prod

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.spec import Spec
from gradwire_server import backend
from gradwire_server.sparse import totals as in_order
from gradwire_server.torch_types import WORKING_ITEMSIZE


def sorting(count: int, length: int | None = None, itemsize: int = 8) -> int:
    """What the device takes to sort `count` values in slices of `length`, besides the sorted values and positions."""
    return backend.active().sort_workspace(count, count if length is None else length, itemsize)


def packs_keys(count: int, bound: int) -> bool:
    """Whether `sort_keys` works within its results, as a CPU does if a key has bits to spare for its position."""
    return not backend.active().is_for_gpu and bound * count < 2**60


def merging(entries: int) -> int:
    """The temporaries of a union or intersection of two patterns with this many entries in all. A GPU sorts them."""
    return 24 * entries + sorting(entries) if backend.active().is_for_gpu else 12 * entries


def adding(dtype: dtypes.DType, slots: int, terms: int, totals: int, *, repeats: int | None = None) -> int:
    """The temporaries of `add_up`, from counts of elements. `repeats` bounds the terms of one total."""
    device, itemsize = backend.active(), WORKING_ITEMSIZE[dtype]
    if not dtype.is_inexact:
        return device.accumulate_workspace * terms
    if device.add_runs:
        # The keys narrowed and sorted, their runs, and a double for each long piece of a run.
        sorted_runs = max(sorting(slots) + 8 * slots, 16 * slots) + remembering(slots) + itemsize * terms // 64
        if device.adds_runs_in_place():
            return sorted_runs
        return sorted_runs + itemsize * (2 * terms + 2 * totals) + _adding_in_order(dtype, slots, terms, totals, None)
    return _adding_in_order(dtype, slots, terms, totals, repeats)


def remembering(slots: int) -> int:
    """The most that `Runs` take for this many terms, beside a copy of their index."""
    return 40 * slots if backend.active().is_for_gpu else 0


def _adding_in_order(dtype: dtypes.DType, slots: int, terms: int, totals: int, repeats: int | None) -> int:
    device, itemsize = backend.active(), WORKING_ITEMSIZE[dtype]
    # With far more totals than terms, the slots are first sorted and renumbered.
    renumbering = 32 * slots + itemsize * terms + sorting(slots) if totals > 2 * terms else 0
    if repeats is not None and repeats <= in_order.FEW_TERMS and not device.is_for_gpu:
        return renumbering + 8 * min(totals * slots // max(terms, 1), 2 * slots)
    if dtype.is_complex:
        # The parts are added up apart, and then joined.
        return renumbering + 2 * in_order.workspace(terms, totals, itemsize // 2) + itemsize * min(totals, 2 * terms)
    return renumbering + in_order.workspace(terms, totals, itemsize)


def checking(*indices: Spec) -> int:
    """The temporaries of `in_range`."""
    return sum([prod(index.shape) * (9 if index.dtype is dtypes.INT64 else 17) for index in indices])
