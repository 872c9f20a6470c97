"""The mean, the largest or the smallest of each row's terms in a sparse product."""

from math import prod

import torch
from torch import Tensor

from gradwire_server.kernels.registry import Context, kernel
from gradwire_server.kernels.sparse.products import mm, product_use
from gradwire_server.kernels.usage import Keeps, Sizes, Use, elements
from gradwire_server.sparse.sums import add_up, take, take_along
from gradwire_server.sparse.tensor import Sparse

_BLOCK_ELEMENTS = 1 << 18


def _winners(context: Context, row: Tensor, col: Tensor, values: Tensor, b: Tensor, reduce: str) -> Tensor:
    """For each element of the result, the first entry that gives it, or the number of entries if its row has none.

    The terms are made a block at a time, and twice, because all together they are as many as entries times columns.
    """
    count, width = len(row), b.shape[1]
    step = max(_BLOCK_ELEMENTS // width, 1)
    blocks = [slice(start, start + step) for start in range(0, count, step)]

    def terms_of(block: slice) -> tuple[Tensor, Tensor]:
        context.budget.check()
        return row[block, None].expand(-1, width), values[block, None] * take(b, col[block])

    # Any one of a row's terms is a neutral start for it.
    first = row.new_full(context.result.shape[:1], count - 1)
    first.scatter_reduce_(0, row, torch.arange(count, device=row.device), "amin")
    best = take(values, first)[:, None] * take(b, take(col, first))
    for block in blocks:
        best.scatter_reduce_(0, *terms_of(block), reduce)
    winners = torch.full_like(best, count, dtype=torch.int64)
    for block in blocks:
        index, terms = terms_of(block)
        entries = torch.arange(block.start, block.start + len(terms), device=row.device)[:, None]
        wins = (terms == take(best, row[block])) | terms.isnan()
        winners.scatter_reduce_(0, index, torch.where(wins, entries, count), "amin")
    return winners


def _reduce_use(sizes: Sizes) -> Use:
    (a, b), made = sizes.operands, elements(sizes.results[0])
    coordinates = 24 * elements(a)
    if sizes.params["reduce"] == "mean":
        use = product_use(sizes)
        # The sums are divided by the counts, and so is the cotangent.
        forward, backward = use.forward + coordinates + sizes.result, use.backward + sizes.result
        return use._replace(forward=forward, backward=backward, graph=sizes.result, second=max(forward, backward))
    terms = min(elements(a) * prod(b.shape[1:]), max(_BLOCK_ELEMENTS, prod(b.shape[1:])))
    searching = terms * (9 + 3 * sizes.itemsize) + 8 * made
    # For each element of the result: the winner, its entry, its column, its place in b, and both factors.
    gathering = made * (25 + 8 * sizes.is_differentiated + 3 * sizes.itemsize)
    adding = max(sizes.adding(made, made, elements(spec)) for spec in (a, b))
    backward = adding + 2 * sizes.result
    kept = made * (18 + 2 * sizes.itemsize)
    return Use(coordinates + max(searching, gathering), backward, kept, Keeps.NOTHING, 0, backward)


@kernel("sparse.mm_reduce", usage=_reduce_use)
def mm_reduce(context: Context, a: Sparse, b: Tensor, *, reduce: str) -> Tensor:
    a, shape = a.fully_sparse(), context.result.shape
    if not len(a.pattern) or not b.numel():
        return b.new_zeros(shape)
    row, col = a.pattern.coordinate(0), a.pattern.coordinate(1)
    if reduce == "mean":
        sums = mm(context, a, b)
        assert isinstance(sums, Tensor)
        return sums / add_up(torch.ones_like(row), row, shape[0]).clamp(min=1).reshape(-1, *[1] * (b.ndim - 1))
    b = b.reshape(len(b), -1)
    if b.dtype == torch.bool:
        # CUDA cannot reduce bool by index.
        a, b = a.with_values(a.values.to(torch.uint8)), b.to(torch.uint8)
    winners = _winners(context, row, col, a.values.detach(), b.detach(), reduce)
    is_stored, entries = winners < len(row), winners.clamp(max=len(row) - 1).flatten()
    # Masking both factors keeps the infinities of an entry that merely stands in out of the gradients.
    left = take(a.values, entries).reshape(winners.shape).masked_fill(~is_stored, 0)
    right = take_along(b, take(col, entries).reshape(winners.shape), 0).masked_fill(~is_stored, 0)
    return (left * right).reshape(shape)
