"""Sparse times dense."""

import torch
from torch import Tensor
from torch.nn import functional

from gradwire_server.backend import Csr
from gradwire_server.kernels.plain import products

# Below these widths MKL is as fast. torch compiles and keeps a loop for each width, so the widest are left to MKL too.
_BAG_WIDTHS = range(16, 2049)


def multiply(a: Csr, dense: Tensor) -> Tensor:
    if dense.shape[1] == 1:
        return products.multiply_vector(a, dense.view(-1))[:, None]
    if dense.dtype != torch.float32 or dense.shape[1] not in _BAG_WIDTHS:
        return products.multiply(a, dense)
    # A row of the product is a weighted sum of rows of `dense`. torch's kernel for that fetches them ahead of their
    # use, which makes it two to three times as fast as MKL's product.
    return functional.embedding_bag(
        a.col, dense, a.crow, mode="sum", per_sample_weights=a.values, include_last_offset=True
    )
