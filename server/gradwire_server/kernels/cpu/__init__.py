"""The CPU's backend: NumPy and SciPy where they beat torch, on all cores."""

from contextlib import nullcontext

from torch import Tensor

from gradwire_server.backend import Backend
from gradwire_server.kernels.cpu import (
    bluestein,
    cg,
    keys,
    merging,
    middles,
    multiply,
    pocketfft,
    product,
    triangles,
    window_middles,
)
from gradwire_server.kernels.cpu.attention import FlashAttention
from gradwire_server.kernels.cpu.blocks import THREADS
from gradwire_server.kernels.plain import products


def _accumulate(totals: Tensor, slots: Tensor, terms: Tensor) -> None:
    # Both add in order, and the first is twice as fast where it applies.
    (totals.scatter_add_ if totals.ndim == 1 else totals.index_add_)(0, slots, terms)


CPU = Backend(
    name="cpu",
    is_for_gpu=False,
    comparable=lambda values: values,
    quotient=keys.quotient,
    sort_keys=keys.sort_keys,
    sort_workspace=lambda count, length, itemsize: min(count, THREADS * length) * (8 + itemsize),
    require_sortable=lambda length: None,
    offsets=keys.offsets,
    union=merging.union,
    intersection=merging.intersection,
    add_sparse=merging.add_sparse,
    accumulate=_accumulate,
    accumulate_workspace=2,
    most_repeats=keys.most_repeats,
    multiply=multiply.multiply,
    sample=products.sample,
    multiply_sparse=product.multiply_sparse,
    conjugate_gradients=cg.conjugate_gradients,
    substitute=triangles.substitute,
    find_middles=middles.find_middles,
    middles_workspace=middles.workspace,
    find_window_middles=window_middles.find_window_middles,
    windows_workspace=window_middles.workspace,
    window_block=window_middles.BLOCK,
    real_transform=pocketfft.real_transform,
    fft_lock=nullcontext(),
    fft_workspace=bluestein.workspace,
    needs_hermitian_input=False,
    fused_attention=FlashAttention(),
)
