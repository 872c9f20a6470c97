"""Writes to a few rows of a large tensor, which the server makes without reading the other rows."""

import pytest
import torch

from tests.ops.table.indexing import index_put, scatter_reduce

SHAPE = (60, 50, 45)
# Often enough for a sum to be kept in a wider type.
LISTED = torch.tensor([7, 3, *[7] * 18])
TYPES = [torch.float32, torch.float64, torch.complex64, torch.int64]


def drawn(dtype, *shape):
    return torch.randint(-9, 10, shape) if dtype is torch.int64 else torch.randn(shape, dtype=dtype)


def on_server(remote, *tensors):
    return [each.to(remote.device) for each in tensors]


@pytest.mark.parametrize("dtype", TYPES, ids=str)
@pytest.mark.parametrize("dim", [0, 1, -1])
def test_index_add_along_any_dim(remote, dtype, dim):
    x, source = drawn(dtype, 2000, 10, 10).movedim(0, dim).contiguous(), drawn(dtype, 20, 10, 10).movedim(0, dim)
    found = remote.index_add(x, dim, LISTED, source, alpha=2)
    torch.testing.assert_close(found, x.index_add(dim, LISTED, source, alpha=2))


@pytest.mark.parametrize("dtype", TYPES, ids=str)
@pytest.mark.parametrize("accumulate", [False, True])
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)], ids=str)
def test_index_put_with_two_indices_and_any_strides(remote, dtype, accumulate, order):
    x, indices = drawn(dtype, *SHAPE), (LISTED, -LISTED)
    values = drawn(dtype, len(LISTED), SHAPE[order[2]])
    there, *operands = on_server(remote, x, values, *indices)
    there.permute(order).index_put_(operands[1:], operands[0], accumulate)
    torch.testing.assert_close(there.cpu().permute(order), index_put(x.permute(order), indices, values, accumulate))


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64], ids=str)
@pytest.mark.parametrize("include_self", [False, True])
@pytest.mark.parametrize("reduce", ["sum", "prod", "mean", "amax", "amin"])
def test_scatter_reduce(remote, dtype, include_self, reduce):
    x, index, source = drawn(dtype, *SHAPE), torch.randint(4, (2, 6, 3)), drawn(dtype, 3, 6, 3)
    found = remote.scatter_reduce(x, 1, index, source, reduce, include_self=include_self)
    torch.testing.assert_close(found, scatter_reduce(x, 1, index.numpy(), source, reduce, include_self))


def test_a_bad_index_is_refused(remote):
    with pytest.raises(ValueError, match="index holds 60"):
        remote.index_add(torch.zeros(SHAPE), 0, torch.tensor([60]), torch.ones(1, *SHAPE[1:]))
