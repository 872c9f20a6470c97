"""Reading and writing by random keys, against NumPy."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gradwire import InvalidArgument
from tests.arrays.compare import assert_same, check

pytestmark = pytest.mark.usefixtures("no_checkpoints")
X = np.arange(72.0).reshape(3, 4, 2, 3)
bounds = st.none() | st.integers(-4, 4)
items = st.one_of(
    st.builds(slice, bounds, bounds, st.sampled_from([None, 2, -1])),
    st.integers(-3, 2),
    st.sampled_from([None, Ellipsis, slice(None), True, False, np.int64(1)]),
    st.sampled_from([[1, 0], [-1], [[0], [1], [1]], [1, 1], []]).map(lambda listed: np.array(listed, int)),
    st.sampled_from([X[:, 0, 0, 0] != 24, X[0, :, 0, 0] > 9, X[0, :, :, 0] % 2 == 0, X[0, 0] > 3, np.array(1)]),
)


@settings(max_examples=300)
@given(st.lists(items, max_size=4).map(tuple), st.booleans(), st.integers(0, 3))
def test_random_keys(remote, key, is_key_remote, value_dims):
    try:
        shape = X[key].shape
    except IndexError:
        with pytest.raises(IndexError):
            remote.put(X)[key]
        return

    def program(x):
        own = remote.put(key) if is_key_remote and not isinstance(x, np.ndarray) else key
        before = x[own].copy()
        last = shape[max(len(shape) - value_dims, 0) :]
        x[own] = -np.arange(np.prod(last)).reshape(last) if value_dims else -1
        x[own] += 100
        return before, x

    assert_same(remote.get(program(remote.put(X))), program(X.copy()))


def test_views_share_writes_where_numpys_do(remote):
    def program(x, z):
        views = [
            x.T,
            x[1, ::-1],
            x.reshape(6, 12),
            x.T.reshape(-1),
            x[:, 0, 0, 0].ravel(),
            np.flip(x, 1),
            x.swapaxes(0, 2),
        ]
        views += [np.moveaxis(x, 0, 2)[None], x.flatten(), x[[0, 1]], np.split(x, 2, 1)[1], x.astype(float), +x]
        for number, view in enumerate(views):
            view[..., 0] += 1000 * number
        diagonal, stretched = x.diagonal(), np.broadcast_to(x[0], (2, 4, 2, 3))
        x[x % 5 == 0] = -1
        z.real[0], z.imag = 5, 7
        return x, *views, diagonal, stretched, z

    check(remote, program, X, np.ones(3, complex))
    with pytest.raises(InvalidArgument, match="read-only"):
        np.broadcast_to(remote.put(X), (2, *X.shape))[0] = 1


def test_filling_under_a_mask_costs_no_round_trip(remote):
    x = remote.put(X)
    before = remote.stats().round_trips
    x[x > 9] = np.nan
    x[x[..., 0] < 5] = [1, 2, 3]
    assert remote.stats().round_trips == before
    assert np.isnan(remote.get(x)).sum() == 62


def test_a_bad_index_on_the_server_fails_when_it_is_read(remote):
    x = remote.put(np.arange(3))
    picked = x[x + 1]
    with pytest.raises(InvalidArgument, match=r"index holds 3.*test_indexing.py"):
        remote.get(picked)
    assert x.tolist() == [0, 1, 2]


def test_a_placeholder_of_a_torch_tensor_is_indexed_as_torch_does(remote):
    def program(x):
        y = x * 1
        y[1, :, [0, 1]] *= 2
        y[y > 60] = 0
        return y[0, :, torch.tensor([1, 0, 1])] + y[1].flatten(1).sum()

    x = torch.tensor(X, requires_grad=True)
    found, expected = remote.fuse(program)(x), program(x)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad((each**2).sum(), x) for each in (found, expected)))
    with pytest.raises(TypeError, match="remote.std or np.std"):
        remote.fuse(lambda x: x.std())(x)
