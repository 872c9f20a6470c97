"""Chooses among the eigenvectors that are equally right, so that rounding does not.

Forward and backward may run on different servers, and a cotangent is only of use for the vectors that it was made for.
"""

import torch
from torch import Tensor

from gradwire_server.solvers.operators import fixed_random

# Values count as equal within this share of their size.
EQUAL_WITHIN = 1e-10


def groups_of(values: Tensor, margins: Tensor) -> Tensor:
    """A number for each of the ordered values, which those within their margins of each other share."""
    is_new = values.diff().abs() > torch.minimum(margins[1:], margins[:-1])
    return torch.cat([is_new.new_zeros(1), is_new]).cumsum(0)


def canonical_rotation(groups: Tensor, vectors: Tensor) -> Tensor:
    """The rotation of the vectors of each group to a basis that depends on their span alone, but for `phases`."""
    rotation, stop = torch.eye(len(groups), dtype=vectors.dtype, device=vectors.device), 0
    for count in groups.unique_consecutive(return_counts=True)[1].tolist():
        start, stop = stop, stop + count
        if count > 1:
            probes = fixed_random(vectors, count, len(vectors), seed=1).T
            rotation[start:stop, start:stop] = torch.linalg.qr(vectors[:, start:stop].mH @ probes).Q
    return rotation


def phases(vectors: Tensor) -> Tensor:
    """The factor for each column that makes its product with a fixed positive vector positive.

    The sign of the largest element would not do, since symmetry makes two of opposite sign equally large.
    """
    products = (fixed_random(vectors, 1, len(vectors)) @ vectors).conj()
    return torch.where(products == 0, 1, products).sgn()
