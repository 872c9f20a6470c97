"""Adds up sorted runs of terms, in a fixed order and in double precision, reading the terms where they lie."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from gradwire_server.backend import Runs
from gradwire_server.kernels.cuda import launching

_TILE = 256
_TILE_WIDTHS = (1, 8, 64)
_LANES = 2
# A first launch adds up each aligned piece of this many terms that lies within one run, so that a very long run is
# shared among programs.
PIECE = 256


@launching.device_kernel
def _add_runs(
    terms: tl.tensor,
    slots: tl.tensor,
    sources: tl.tensor,
    weights: tl.tensor,
    crow: tl.tensor,
    pieces: tl.tensor,
    sums: tl.tensor,
    outer: tl.int64,
    runs: tl.int64,
    width: tl.int64,
    outer_stride: tl.int64,
    term_stride: tl.int64,
    column_stride: tl.int64,
    piece_count: tl.int64,
    total_count: tl.int64,
    makes_pieces: tl.int64,
    is_compact: tl.int64,
    is_weighted: tl.int64,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
    WIDTH: tl.constexpr,
    PIECE: tl.constexpr,
) -> None:
    """A row is one run of one outer slice. A program makes a tile of sums, taking `LANES` items of each row at a time.

    A run's items are the terms before its first whole piece, those after its last, and then the pieces' sums.
    """
    program, tiles = tl.program_id(0).to(tl.int64), tl.cdiv(width, WIDTH)
    first_row, first_column = program // tiles * ROWS, program % tiles * WIDTH
    # The tile is kept flat. With a dim each, the loads get different layouts and the loop goes through shared memory.
    place = tl.arange(0, ROWS * LANES * WIDTH)
    row, column = first_row + place // (LANES * WIDTH), first_column + place % WIDTH
    layer, run, exists = row // runs, row % runs, (row < outer * runs) & (column < width)
    if makes_pieces:
        start = run * PIECE
        head = tl.load(slots + start, mask=exists, other=0)
        stop = tl.where(head == tl.load(slots + start + (PIECE - 1), mask=exists, other=-1), start + PIECE, start)
    else:
        start, stop = tl.load(crow + run, mask=exists, other=0), tl.load(crow + run + 1, mask=exists, other=0)
    first_piece = (start + (PIECE - 1)) // PIECE
    whole = tl.where((makes_pieces == 0) & (piece_count > 0), tl.maximum(stop // PIECE - first_piece, 0), 0)
    loose = stop - start - whole * PIECE

    item = (place // WIDTH % LANES).to(tl.int64)
    own_terms = terms + layer * outer_stride + column * column_stride
    own_pieces = pieces + (layer * piece_count + first_piece - loose) * width + column
    leading = tl.zeros([ROWS * LANES * WIDTH], tl.float64)
    trailing = tl.zeros([ROWS * LANES * WIDTH], tl.float64)
    left = tl.max(loose + whole)
    while left > 0:
        is_term = item < loose
        entry = start + item + tl.where(start + item >= first_piece * PIECE, whole * PIECE, 0)
        term = tl.load(own_terms + tl.load(sources + entry, mask=is_term, other=0) * term_stride, mask=is_term, other=0)
        if terms.dtype.element_ty != tl.float64:
            term = term.to(tl.float32)
        weighted = term.to(tl.float64) * tl.load(weights + entry, mask=is_term & (is_weighted != 0), other=1)
        wide = weighted + tl.load(own_pieces + item * width, mask=(item >= loose) & (item < loose + whole), other=0)
        if terms.dtype.element_ty == tl.float64:
            # Nothing is wider than a double, so its first 24 bits and the rest are added up apart.
            high = (wide.to(tl.int64, bitcast=True) >> 29 << 29).to(tl.float64, bitcast=True)
            trailing += tl.where(wide == high, 0, wide - high)
            wide = high
        leading += wide
        item += LANES
        left -= LANES
    total = tl.sum(tl.reshape(leading, [ROWS, LANES, WIDTH]), 1)
    if terms.dtype.element_ty == tl.float64:
        total += tl.sum(tl.reshape(trailing, [ROWS, LANES, WIDTH]), 1)

    sum_row, sum_column = first_row + tl.arange(0, ROWS)[:, None], first_column + tl.arange(0, WIDTH)[None, :]
    is_row = sum_row < outer * runs
    if makes_pieces:
        tl.store(pieces + sum_row * width + sum_column, total, mask=is_row & (sum_column < width))
    else:
        slot = sum_row % runs
        if is_compact:
            begin = tl.load(crow + slot, mask=is_row, other=0)
            is_row = is_row & (begin < tl.load(crow + slot + 1, mask=is_row, other=0))
            slot = tl.load(slots + begin, mask=is_row, other=0)
        targets = sums + (sum_row // runs * total_count + slot) * width + sum_column
        if terms.dtype.element_ty == tl.float64:
            tl.store(targets, total, mask=is_row & (sum_column < width))
        else:
            tl.store(targets, total.to(tl.float32), mask=is_row & (sum_column < width))


class SumVariant(NamedTuple):
    dtype: torch.dtype
    tile_width: int


FIRST = SumVariant(torch.float32, 64)


def variant_of(terms: Tensor, runs: Runs) -> SumVariant:
    return SumVariant(terms.dtype, next((width for width in _TILE_WIDTHS if width >= terms.shape[2]), _TILE_WIDTHS[-1]))


def run(terms: Tensor, runs: Runs) -> Tensor:
    (outer, _, width), tile_width = terms.shape, variant_of(terms, runs).tile_width
    piece_count = len(runs.slots) // PIECE if runs.longest > PIECE else 0
    pieces = terms.new_empty(max(outer * piece_count * width, 1), dtype=torch.float64)
    sums = (terms.new_zeros if runs.is_compact else terms.new_empty)(outer, runs.total_count, width)
    weights = pieces if runs.weights is None else runs.weights
    for makes_pieces, count in ((1, piece_count), (0, len(runs.crow) - 1)):
        if count:
            rows = launching.share(_TILE // (_LANES * tile_width), outer * count)
            launching.launch(
                _add_runs,
                triton.cdiv(outer * count, rows) * triton.cdiv(width, tile_width),
                *(terms, runs.slots, runs.sources, weights, runs.crow, pieces, sums),
                *(outer, count, width, *terms.stride(), piece_count, runs.total_count),
                *(makes_pieces, int(runs.is_compact), int(runs.weights is not None)),
                ROWS=rows,
                LANES=launching.share(_LANES, len(runs.slots) // (outer * count), most=16),
                WIDTH=tile_width,
                PIECE=PIECE,
                num_warps=4,
            )
    return sums


def trials(variant: SumVariant, device: torch.device) -> list[tuple[Tensor, Runs]]:
    dtype, tile_width = variant
    random = torch.Generator().manual_seed(0)
    width = tile_width + 3 if tile_width == _TILE_WIDTHS[-1] else max(tile_width - 1, 1)
    # Empty runs, short ones, and one that has whole pieces with a few terms on either side.
    lengths = torch.tensor([0, 3, 1, 0, PIECE - 6, 2 * PIECE + 5, 2])
    slots = torch.arange(len(lengths)).repeat_interleave(lengths)
    sources = torch.randperm(len(slots), generator=random)
    # Small whole numbers add up exactly in any order.
    terms = torch.randint(-2, 3, (len(slots), width, 2), generator=random).to(dtype).permute(2, 0, 1)
    terms[0, sources[0]], terms[1, sources[-1]] = torch.inf, torch.nan
    crow, weights = (
        torch.nn.functional.pad(lengths.cumsum(0), (1, 0)),
        torch.randint(1, 3, slots.shape, generator=random),
    )
    terms, slots, sources, crow, weights = (x.to(device) for x in (terms, slots, sources, crow, weights.double()))
    return [
        (terms, Runs(slots, sources, None, crow, False, len(lengths), len(slots))),
        (terms, Runs(3 * slots[:4], sources[:4], weights[:4], crow[:4], True, 3 * len(lengths), 3)),
    ]


def agree(found: Tensor, expected: Tensor) -> bool:
    return torch.allclose(found, expected, rtol=0, atol=0, equal_nan=True)
