"""Runs a function of `torch.linalg` on a batch of matrices, a piece at a time, and reports its failures as ours."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import prod
from typing import Any

import torch
from torch import Tensor

from gradwire_protos.errors import LinAlgError
from gradwire_protos.ir.spec import Shape
from gradwire_server import backend
from gradwire_server.kernels.registry import Context

Results = tuple[Tensor, ...]
# From operands with one batch dim to such a result, or several.
Batched = Callable[..., Any]

# The multiplications of a product of the size of a piece. The slowest decomposition then takes under a second.
_PIECE_ON_CPU = 1 << 25
_PIECE_ON_CUDA = 1 << 32
_CALL_OVERHEAD = 512
# torch shares a batch among its threads. From about this size MKL then starts threads of its own within each, unless
# it is free to choose their number, and its LU factorisation gives wrong pivots or hangs.
_LARGEST_BATCHED_ON_CPU = 128
# How torch's formulas say that a derivative does not exist, besides by its `LinAlgError`.
_NO_DERIVATIVE = ("specified up to multiplication by", "QR decomposition is not differentiable")


def piece_length(matrix: Shape, other_columns: int = 0) -> int:
    """How many matrices of this shape go to torch at once. It follows from shapes alone, so that the bits do too."""
    short, long = sorted(matrix)
    is_cuda = backend.active().is_cuda
    if short > _LARGEST_BATCHED_ON_CPU and not is_cuda:
        return 1
    work = short * long * (short + other_columns) + _CALL_OVERHEAD
    return max((_PIECE_ON_CUDA if is_cuda else _PIECE_ON_CPU) // work, 1)


@contextmanager
def reported() -> Iterator[None]:
    """What torch raises because of a matrix's values, in a decomposition or in its gradient, is no fault of ours."""
    try:
        yield
    except RuntimeError as error:
        is_breakdown = isinstance(error, torch.linalg.LinAlgError)  # type: ignore[attr-defined]
        if is_breakdown or any(words in str(error) for words in _NO_DERIVATIVE):
            raise LinAlgError(str(error).partition("\n")[0]) from None
        raise


def in_pieces(context: Context, function: Batched, batch: Shape, *operands: Tensor) -> Results:
    """Each operand starts with the dims of `batch`, and so does each result. The first operand holds the matrices."""
    count = prod(batch)
    flat = [x.reshape(count, *x.shape[len(batch) :]) for x in operands]
    length = piece_length(flat[0].shape[1:], sum([x.shape[2] for x in flat[1:] if x.ndim == 3]))
    pieces = []
    for piece in zip(*[x.split(length) for x in flat], strict=True) if count > length else [flat]:
        context.budget.check()
        with reported():
            found = function(*piece)
        pieces.append((found,) if isinstance(found, Tensor) else found)
    whole = pieces[0] if len(pieces) == 1 else map(torch.cat, zip(*pieces, strict=True))
    return tuple([x.reshape((*batch, *x.shape[1:])) for x in whole])


def solve_in_pieces(context: Context, function: Batched, a: Tensor, *others: Tensor) -> Results:
    """For a solver, whose last operand holds the right-hand sides, and whose first result the solutions.

    A single matrix is factorised once, for the columns of all of them together.
    """
    *parts, b = a, *others
    own, batch = a.shape[:-2], context.result.shape[:-2]
    if prod(own) != 1 or prod(batch) == 1:
        stretched = [x.expand((*batch, *x.shape[len(own) :])) for x in parts]
        return in_pieces(context, function, batch, *stretched, b.expand(*batch, *b.shape[-2:]))
    rows, count = b.shape[-2:]
    columns = b.movedim(-2, 0).reshape(rows, prod(batch) * count)
    x, *rest = in_pieces(context, function, (), *[x.reshape(x.shape[len(own) :]) for x in parts], columns)
    return x.reshape(rows, *batch, count).movedim(0, -2), *rest
