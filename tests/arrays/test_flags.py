"""`flags` and the tests for shared memory give NumPy's answers, or refuse."""

from itertools import product

import numpy as np
import pytest

from gradwire import NotLocal
from tests.arrays.compare import sample

VIEWS = """x, x.T, x[1:], x[:, ::2], x[:, 1::2], x[::-1, :1], x[0], x[1, 1], x[:0], x.real, x.imag[1:], x.copy(), x + 1,
    x.diagonal(1), x.diagonal(-1), x.T.reshape(-1), np.broadcast_to(x[1], (2, 4)), x[2:][::-1].T.T.T.T.T.T.T.T.T[1],
    np.lib.stride_tricks.sliding_window_view((x if x.flags.c_contiguous else x.T)[2:], 2, 1)"""


@pytest.mark.parametrize("order", "CF")
def test_answers_are_numpys(remote, order):
    def answers(x):
        views = eval(f"[{VIEWS}]", {"np": np, "x": x})
        flags = [(each.flags.c_contiguous, each.flags["F"], each.flags.writeable) for each in views]
        pairs = product(views, repeat=2)
        return flags, [(np.shares_memory(a, b), np.may_share_memory(a, b)) for a, b in pairs]

    x = np.asarray(sample((4, 4), complex), order=order)
    assert answers(remote.put(x)) == answers(x)
    assert not np.shares_memory(remote.put(x), x)


def test_a_library_copies_what_it_has_downloaded_before_it_writes(remote):
    local = np.arange(12.0)
    x = remote.put(local) + 0
    assert np.may_share_memory(np.asarray(x), x) and not np.may_share_memory(np.array(x), x)
    np.testing.assert_array_equal(*[np.random.default_rng(0).permutation(each) for each in (x, local)])


def test_windows_stay_read_only(remote):
    windows = np.lib.stride_tricks.sliding_window_view(remote.put(np.ones(4)), 2)
    with pytest.raises(ValueError, match="cannot be made writeable"):
        windows.flags.writeable = True


@pytest.mark.filterwarnings("ignore:the matrix subclass")
def test_parts_of_a_flat_matrix_are_rows(remote):
    flat = remote.put(np.matrix(np.eye(2))).flat
    assert (flat[1:].shape, flat.copy().shape, np.asarray(flat).shape) == ((1, 3), (1, 4), (4,))


def test_what_is_not_known_is_refused(remote):
    sums = np.cumsum(remote.put(np.ones((3, 4))).T, 0)
    for question in (
        lambda: sums.flags.c_contiguous,
        lambda: sums.flags.owndata,
        lambda: np.shares_memory(sums, sums.reshape(-1)),
        lambda: np.may_share_memory(sums[0], sums[1]),
    ):
        with pytest.raises(NotLocal, match="not known"):
            question()
    assert not np.shares_memory(sums[0], sums[1])


def test_writeable_locks_an_array_and_its_later_views(remote):
    def story(x):
        earlier = x[1:]
        # A loop's writes are recorded from a recipe, which must not outlive the flag.
        for _ in range(4):
            x[0] = 1
        x.flags.writeable = False
        later = x[1:]
        for write in ("x[0] = 1", "x += 1", "later[0] = 1", "x.flat[1] = 3", "x.sort()", "later.setflags(write=True)"):
            with pytest.raises(ValueError, match=r"read-only|WRITEABLE"):
                exec(write, {"x": x, "later": later})
        earlier[0] = 5
        flags = [each.flags.writeable for each in (x, earlier, later, x.copy())]
        x.setflags(write=True)
        x[2] = 7
        return flags, x.tolist(), later.tolist()

    assert story(remote.put(np.zeros(3))) == story(np.zeros(3))
