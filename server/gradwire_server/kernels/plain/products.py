"""Products and triangular solves with CSR matrices, by the library that torch has for the device: MKL or cuSPARSE."""

import torch
from torch import Tensor

from gradwire_server.backend import Csr


def _for_torch(a: Csr) -> Tensor:
    """For torch's kernels only. Its autograd would build the dense form."""
    return torch.sparse_csr_tensor(*a, device=a.values.device, check_invariants=False)


def _row_major(matrix: Tensor) -> Tensor:
    # `contiguous` leaves any stride on a dim of length 1, and cuSPARSE takes a stride as the leading dimension.
    return matrix.contiguous().as_strided(matrix.shape, (matrix.shape[1], 1))


def multiply(a: Csr, dense: Tensor) -> Tensor:
    return _for_torch(a) @ _row_major(dense)


def multiply_vector(a: Csr, vector: Tensor) -> Tensor:
    """MKL does this in 0.6 of the time that it takes for a matrix of one column."""
    return _for_torch(a) @ vector


def sample(zeros: Csr, left: Tensor, right: Tensor) -> Tensor:
    sampled: Tensor = torch.sparse.sampled_addmm(_for_torch(zeros), _row_major(left), _row_major(right).T, beta=0)
    return sampled.values().detach()


def substitute(lower: Csr, upper: Csr, b: Tensor, transposed: bool) -> Tensor:
    # Each is given as its transpose.
    stages = (lower, True), (upper, False)
    for triangle, is_upper in stages[::-1] if transposed else stages:
        b = torch.triangular_solve(b, _for_torch(triangle), is_upper, not transposed, unitriangular=True).solution
    return b
