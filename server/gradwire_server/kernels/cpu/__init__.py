"""The CPU's side: NumPy and SciPy where they beat torch, on all cores."""

from contextlib import nullcontext

from gradwire_server.backend import Backend
from gradwire_server.kernels.cpu import descent, keys, middles, product
from gradwire_server.kernels.plain import products

CPU = Backend(
    name="cpu",
    defers_checks=False,
    quotient=keys.quotient,
    sort_keys=keys.sort_keys,
    require_sortable=lambda length: None,
    offsets=keys.offsets,
    union=keys.union,
    intersection=keys.intersection,
    accumulate=lambda totals, slots, terms: totals.index_add_(0, slots, terms),
    most_repeats=keys.most_repeats,
    multiply=products.multiply,
    sample=products.sample,
    multiply_sparse=product.multiply_sparse,
    descend=descent.descend,
    find_middles=middles.find_middles,
    middles_workspace=middles.workspace,
    fft_lock=nullcontext(),
    # Such a line goes through Bluestein's convolution, several times as long.
    fft_workspace=lambda spectrum_bytes, awkward_line_bytes: 10 * awkward_line_bytes,
    needs_hermitian_input=False,
)
