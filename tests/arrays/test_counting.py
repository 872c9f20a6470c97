"""`isin`, `setdiff1d` and `bincount` against NumPy's."""

import numpy as np
import pytest

from tests.arrays.compare import assert_same, check

X, Y = np.array([5, 0, 3, 3, 9, 1]), np.array([[3.0, np.nan], [9, 0.5]])


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: (np.isin(x, y), np.isin(y, x, invert=True), np.isin(y, y), np.isin(x, x[:0]), np.isin(x, [1, 5])),
        lambda x, y: (np.setdiff1d(np.arange(7), x), np.setdiff1d(y, x), np.setdiff1d(x[3:], [9], True)),
        lambda x, y: (np.bincount(x), np.bincount(x, x / 2, minlength=12), np.bincount(x[:0], minlength=2)),
    ],
)
def test_as_numpy(remote, function):
    check(remote, function, X, Y)


def test_within_a_gradient(remote):
    def loss(w, x):
        return (np.bincount(x, w) ** 2)[np.setdiff1d(np.arange(10), x[:2])].sum()

    assert_same(
        remote.get(remote.value_and_grad(loss)(*remote.put((np.ones(6), X)))), (6.0, np.array([0.0, 0, 4, 4, 2, 2]))
    )
