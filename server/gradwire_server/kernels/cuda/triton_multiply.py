"""A CSR matrix times a dense one. Unlike cuSPARSE's default, it adds in a fixed order, so runs give the same bits."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from gradwire_server.backend import Csr
from gradwire_server.kernels.cuda import launching

_TILE = 512
_TILE_WIDTHS = (1, 4, 16, 64)


@launching.device_kernel
def _multiply(
    crow: tl.tensor,
    col: tl.tensor,
    values: tl.tensor,
    dense: tl.tensor,
    product: tl.tensor,
    rows: tl.int64,
    width: tl.int64,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
    WIDTH: tl.constexpr,
    PARTS: tl.constexpr,
) -> None:
    """A program makes one tile of the product, taking `LANES` entries of each of its rows at a time.

    `PARTS` is 2 for complex numbers, which come as pairs of real ones.
    """
    program, tiles = tl.program_id(0).to(tl.int64), tl.cdiv(width, WIDTH)
    first_row, first_column = program // tiles * ROWS, program % tiles * WIDTH
    # The tile is kept flat. With a dim each, the loads get different layouts and the loop goes through shared memory.
    place = tl.arange(0, ROWS * LANES * WIDTH)
    row, column = first_row + place // (LANES * WIDTH), first_column + place % WIDTH
    start = tl.load(crow + row, mask=row < rows, other=0).to(tl.int64)
    stop = tl.load(crow + row + 1, mask=(row < rows) & (column < width), other=0).to(tl.int64)
    entry = start + place // WIDTH % LANES
    real = tl.zeros([ROWS * LANES * WIDTH], product.dtype.element_ty)
    imaginary = tl.zeros([ROWS * LANES * WIDTH], product.dtype.element_ty)
    dense_column = dense + column * PARTS
    left = tl.max(stop - start)
    while left > 0:
        is_stored = entry < stop
        inner = tl.load(col + entry, mask=is_stored, other=0).to(tl.int64)
        factors = dense_column + inner * (width * PARTS)
        a, b = tl.load(values + entry * PARTS, mask=is_stored, other=0), tl.load(factors, mask=is_stored, other=0)
        real += a * b
        if PARTS == 2:
            a_imaginary = tl.load(values + entry * 2 + 1, mask=is_stored, other=0)
            b_imaginary = tl.load(factors + 1, mask=is_stored, other=0)
            real -= a_imaginary * b_imaginary
            imaginary += a * b_imaginary + a_imaginary * b
        entry += LANES
        left -= LANES
    result_row, result_column = first_row + tl.arange(0, ROWS)[:, None], first_column + tl.arange(0, WIDTH)[None, :]
    results = product + (result_row * width + result_column) * PARTS
    exists = (result_row < rows) & (result_column < width)
    tl.store(results, tl.sum(tl.reshape(real, [ROWS, LANES, WIDTH]), 1), mask=exists)
    if PARTS == 2:
        tl.store(results + 1, tl.sum(tl.reshape(imaginary, [ROWS, LANES, WIDTH]), 1), mask=exists)


class MultiplyVariant(NamedTuple):
    dtype: torch.dtype
    index_type: torch.dtype
    tile_width: int


FIRST = MultiplyVariant(torch.float32, torch.int32, 64)


def variant_of(a: Csr, dense: Tensor) -> MultiplyVariant:
    fitting = (width for width in _TILE_WIDTHS if width >= dense.shape[1])
    return MultiplyVariant(dense.dtype, a.col.dtype, next(fitting, _TILE_WIDTHS[-1]))


def _tile_of(tile_width: int) -> tuple[int, int]:
    """Rows and lanes. Where a row's columns are too few to keep threads busy, they share its entries."""
    lanes = 8 if tile_width == 1 else 2
    return _TILE // (lanes * tile_width), lanes


def run(a: Csr, dense: Tensor) -> Tensor:
    dtype, _, tile_width = variant_of(a, dense)
    rows, width = a.shape[0], dense.shape[1]
    product = dense.new_empty(rows, width)
    tile_rows, lanes = _tile_of(tile_width)
    tile_rows, lanes = launching.share(tile_rows, rows, most=16), launching.share(lanes, rows // 256, most=4)
    launching.launch(
        _multiply,
        triton.cdiv(rows, tile_rows) * triton.cdiv(width, tile_width),
        *(a.crow, a.col, *(torch.view_as_real(x) if dtype.is_complex else x for x in (a.values, dense, product))),
        *(rows, width),
        ROWS=tile_rows,
        LANES=lanes,
        WIDTH=tile_width,
        PARTS=1 + dtype.is_complex,
        num_warps=4,
    )
    return product


def trials(variant: MultiplyVariant, device: torch.device) -> list[tuple[Csr, Tensor]]:
    dtype, index_type, tile_width = variant
    random = torch.Generator().manual_seed(0)
    rows, columns = 3 * _tile_of(tile_width)[0] - 1, 21
    # Rows of every length from empty to full, in no order.
    is_stored = torch.rand(rows, columns, generator=random) < torch.randperm(rows, generator=random)[:, None] / (
        rows - 1
    )
    is_stored[:, 0] = False
    crow = torch.nn.functional.pad(is_stored.sum(1).cumsum(0), (1, 0))
    crow, col = (part.to(device, index_type).contiguous() for part in (crow, is_stored.nonzero()[:, 1]))
    a = Csr(crow, col, torch.randn(len(col), dtype=dtype, generator=random).to(device), (rows, columns))
    widths = {tile_width, 2 * tile_width + 3 if tile_width == _TILE_WIDTHS[-1] else max(tile_width - 1, 1)}
    factors = [torch.randn(columns, width, dtype=dtype, generator=random) for width in widths]
    for dense in factors:
        # No entry meets this row, so it shows if padding is read.
        dense[0] = torch.nan
    return [(a, dense.to(device)) for dense in factors]


def agree(found: Tensor, expected: Tensor) -> bool:
    return torch.allclose(found, expected, rtol=0, atol=1000 * torch.finfo(found.dtype).eps)
