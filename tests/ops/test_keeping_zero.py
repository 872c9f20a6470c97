"""Functions that keep zero at zero, on the sparse operands and the values that the table of ops does not draw."""

import numpy as np
import pytest
import scipy.sparse
import torch

import gradwire

# The first position is listed twice, and its parts lie on both sides of most thresholds.
INDICES, VALUES = np.array([[0, 1, 0, 2, 2, 1], [1, 0, 1, 2, 0, 2]]), [2.75, np.inf, -2.25, -np.inf, np.nan, -3.5]
NAMES = ("floor", "ceil", "round", "sign", "isinf", "isposinf", "isneginf", "nan_to_num", "atan", "erf")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("name", NAMES)
def test_duplicates_are_added_up_first_and_infinities_count(remote, name, dtype):
    a = torch.sparse_coo_tensor(INDICES, VALUES, dtype=dtype)
    for given in (a, remote.pin(a)):
        found = getattr(remote, name)(given)
        assert found._nnz() == 5
        torch.testing.assert_close(found.to_dense(), getattr(torch, name)(a.to_dense()), equal_nan=True)


def test_a_pin_and_a_placeholder_have_them_as_methods(remote):
    counts = scipy.sparse.csr_array([[0.0, 3], [7, 0]])
    for found in (remote.pin(counts).log1p(), remote.fuse(lambda a: a.log1p())(counts)):
        np.testing.assert_allclose(found.toarray(), counts.log1p().toarray())


def test_clamp_takes_bounds_around_zero(remote):
    values = torch.tensor([1.0, -3, 1.5, 0.5], requires_grad=True)
    a = gradwire.Coo(INDICES[:, :4], values, (3, 3))
    found = remote.clamp(a, -1, 2).to_dense()
    assert found.tolist() == [[0, 2, 0], [-1, 0, 0], [0, 0, 0.5]]
    assert torch.autograd.grad(found.sum(), values)[0].tolist() == [0, 0, 0, 1]
    for bounds in ({"min": 1}, {"max": -1}, {"max": torch.ones(3)}, {"min": np.nan}):
        with pytest.raises(gradwire.InvalidArgument, match="zeros stay zero"):
            remote.clamp(a, **bounds)
