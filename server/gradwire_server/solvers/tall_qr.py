"""A matrix of few columns, reduced to the triangle of its QR decomposition, which keeps what squaring loses."""

from itertools import pairwise

import torch
from torch import Tensor

from gradwire_server.kernels.registry import KernelCall
from gradwire_server.solvers.operators import EPS, Operator
from gradwire_server.sparse.pattern import Compressed

_BLOCK_ELEMENTS = 1 << 17


def triangle(call: KernelCall, a: Operator, b: Tensor | None = None) -> Tensor:
    """`r`, and beside it `q^H b`. Only a block of rows is dense at a time."""
    (rows, columns), (crow, col) = a.shape, a.matrix.index
    width = columns + (0 if b is None else b.shape[1])
    step = min(max(2 * columns, _BLOCK_ELEMENTS // width), rows)
    edges = [*range(0, rows, step), rows]
    found = a.values.new_zeros(0, width)
    with call.holding((4 * a.values.itemsize + 16) * (step + columns) * width):
        for (start, stop), (first, last) in zip(pairwise(edges), pairwise(crow[edges].tolist()), strict=True):
            call.check()
            block = a.values.new_zeros(stop - start, width)
            index = Compressed(crow[start : stop + 1], col[first:last])
            block.view(-1).index_copy_(0, index.keys(width), a.values[first:last])
            if b is not None:
                block[:, columns:] = b[start:stop]
            found = torch.linalg.qr(torch.cat([found, block]), mode="r").R[:columns]
    return found


def solve(call: KernelCall, a: Operator, b: Tensor, adjoint: bool) -> Tensor:
    """The pseudo-inverse of a tall matrix, or of its adjoint, times `b`. The rank is judged as NumPy's `lstsq` does."""
    columns = a.shape[1]
    with call.holding(10 * a.values.itemsize * columns**2):
        reduced = triangle(call, a, None if adjoint else b)
        left, sizes, right = torch.linalg.svd(reduced[:, :columns])
        inverse = right.mH * torch.where(sizes > EPS * a.shape[0] * sizes[0], 1 / sizes, 0)
        return a(inverse @ (inverse.mH @ b)) if adjoint else inverse @ (left.mH @ reduced[:, columns:])
