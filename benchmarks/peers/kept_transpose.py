"""A constant sparse matrix as a competent user of torch holds it: as CSR with 32-bit indices, beside its transpose.

torch's own gradient of `sparse.mm` transposes the matrix again at every step, which takes most of that step.
"""

from typing import Any

import torch
from torch import Tensor


def _compact(matrix: Tensor) -> Tensor:
    csr = matrix.to_sparse_csr()
    return torch.sparse_csr_tensor(csr.crow_indices().int(), csr.col_indices().int(), csr.values(), csr.shape)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: "KeptTranspose", dense: Tensor) -> Tensor:
        ctx.transpose = matrix.transpose
        return matrix.rows @ dense

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[None, Tensor]:
        return None, ctx.transpose @ cotangent


class KeptTranspose:
    """It takes the matrix's place in `torch.sparse.mm`, so that the script stays the same."""

    def __init__(self, matrix: Tensor) -> None:
        self.rows, self.transpose, self.device = _compact(matrix), _compact(matrix.t()), matrix.device

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _Product.apply(*args) if function is torch.sparse.mm else NotImplemented
