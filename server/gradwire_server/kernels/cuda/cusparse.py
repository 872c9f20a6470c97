"""torch's sparse products, cut so that cuSPARSE never sees a very wide dense matrix."""

from functools import reduce

import torch
from torch import Tensor

from gradwire_server.backend import Csr
from gradwire_server.kernels.plain import products

# Before CUDA 13.1, cuSPARSE is reported to give zeros for a dense matrix of over 65,535 x 16 columns.
WIDEST = 1 << 19


def multiply(a: Csr, dense: Tensor) -> Tensor:
    if dense.shape[1] <= WIDEST:
        return products.multiply(a, dense)
    product = dense.new_empty(a.shape[0], dense.shape[1])
    for columns, part in zip(product.split(WIDEST, 1), dense.split(WIDEST, 1), strict=True):
        columns.copy_(products.multiply(a, part))
    return product


def sample(zeros: Csr, left: Tensor, right: Tensor) -> Tensor:
    parts = zip(left.split(WIDEST, 1), right.split(WIDEST, 1), strict=True)
    return reduce(torch.add, (products.sample(zeros, *pair) for pair in parts))
