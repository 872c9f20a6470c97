"""Differentiates twice through a sparse matrix of 10^6 x 10^6, checks against SciPy, and prints its peak memory."""

import os
import sys

import numpy as np
import scipy.sparse
import torch

import gradwire
from tests.support.servers import peak_resident_bytes

SIZE, ENTRIES = 10**6, 2 * 10**6


def main(remote):
    indices, values, x = torch.randint(SIZE, (2, ENTRIES)), torch.randn(ENTRIES), torch.randn(SIZE, 2)
    matrix = scipy.sparse.csr_array((values.numpy(), tuple(indices.numpy())), (SIZE, SIZE))
    (rows, columns), near = indices.numpy(), x.numpy()
    indices, values, x = remote.put((indices, values.requires_grad_(), x.requires_grad_()))
    product = torch.sparse.mm(torch.sparse_coo_tensor(indices, values, (SIZE, SIZE)), x)
    for_values, for_x = torch.autograd.grad(product.square().sum() / 2, (values, x), create_graph=True)
    (second,) = torch.autograd.grad(for_x.square().sum() / 2, values)
    image = matrix @ near
    slope = matrix.T @ image
    expected = (
        (image[rows] * near[columns]).sum(1),
        (image[rows] * slope[columns] + (matrix @ slope)[rows] * near[columns]).sum(1),
    )
    for found, reference in zip(remote.get((for_values, second)), expected, strict=True):
        np.testing.assert_allclose(found, reference, rtol=1e-3, atol=1e-2)


if __name__ == "__main__":
    torch.manual_seed(0)
    with gradwire.connect(sys.argv[1]) as client:
        main(client)
    print(peak_resident_bytes(os.getpid()))
