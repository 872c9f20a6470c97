"""The running median beside a stable sort of every window, and beside SciPy."""

import numpy as np
import pytest
import scipy.ndimage
import torch

import gradwire
from tests.ops.references import PAD_MODES, window_positions
from tests.ops.test_nanmedian import AWKWARD, stable_middles

SIDES = {"avg": [0, 1], "lower": [0, 0], "upper": [1, 1]}


def check(remote, x, size, mode="reflect", origin=None, middle="avg", cval=1):
    """Whole cotangents add up exactly, so the gradient shows which of several tied values was taken."""
    origin = origin or [0] * x.ndim
    positions = window_positions(x.shape, size, mode, origin).reshape(x.size, -1)
    values = np.append(np.array(cval, x.dtype), x)
    within = stable_middles(values[positions])[:, SIDES[middle]]
    chosen = np.take_along_axis(positions, within, 1)
    given = torch.tensor(x, requires_grad=x.dtype.kind == "f")
    found = remote.nanmedian_filter(given, size, mode=mode, cval=cval, origin=origin, middle=middle, dtype=float)
    with np.errstate(invalid="ignore"):
        expected = values[chosen].mean(1, float)
    np.testing.assert_array_equal(found.detach().flatten(), expected, f"{x.dtype} {x.shape} {size} {mode} {middle}")
    if given.requires_grad:
        cotangent = np.arange(x.size) % 7 + 1.0
        found.backward(torch.tensor(cotangent).view(x.shape))
        shares = np.where(within >= 0, cotangent[:, None] / 2, 0)
        np.testing.assert_array_equal(given.grad.flatten(), np.bincount(chosen.ravel(), shares.ravel(), x.size + 1)[1:])


def random_window(random, shape, longest):
    size = [int(random.choice([1, random.integers(2, 5), random.integers(2, longest)])) for _ in shape]
    return size, [int(random.integers(-(length // 2), (length + 1) // 2)) for length in size]


def with_ties_and_gaps(random, shape, dtype=np.float64):
    x = random.normal(size=shape).round(random.choice([0, 9])).astype(dtype)
    x = np.where(random.random(shape) < random.choice([0, 0.3]), random.choice(AWKWARD, shape).astype(dtype), x)
    x[random.random(shape) < random.choice([0, 0, 0.1, 0.9])] = np.nan
    return x


@pytest.mark.parametrize("mode", PAD_MODES)
@pytest.mark.parametrize(("rank", "longest_dim", "longest_window"), [(1, 700, 500), (2, 40, 20), (3, 10, 7)])
def test_values_and_gradients_with_ties_gaps_and_edges(remote, mode, rank, longest_dim, longest_window):
    random = np.random.default_rng([rank, *mode.encode()])
    for middle in ["avg", *SIDES] * 2:
        x = with_ties_and_gaps(random, random.integers(1, longest_dim, rank), random.choice(["f4", "f8"]))
        size, origin = random_window(random, x.shape, longest_window)
        check(remote, x, size, mode, origin, middle, cval=random.choice([1, np.nan]))


@pytest.mark.parametrize(("shape", "size"), [((700_000,), (4,)), ((3, 500, 500), (1, 2, 3)), ((9, 9), (190, 190))])
def test_several_blocks_and_a_window_of_many_words(remote, shape, size):
    x = np.random.default_rng(0).integers(99, size=shape).astype(np.float32)
    x.flat[::11] = np.nan
    check(remote, x, size, "wrap")


def test_values_that_differ_only_in_their_last_bits(remote):
    steps = np.random.default_rng(0).integers(50, size=(20, 20))
    floats, integers = 1 + steps * 2.0**-52, steps.copy()
    floats[0, 0], integers[0, :2] = -1e300, (np.iinfo(np.int64).min, np.iinfo(np.int64).max)
    for x in (floats, integers):
        check(remote, x, (5, 5), middle="lower")


@pytest.mark.parametrize("mode", [*PAD_MODES, "grid-mirror", "grid-constant", "grid-wrap"])
def test_the_upper_middle_is_scipys_median(remote, mode):
    random = np.random.default_rng(0)
    for dtype, dims in [("f8", None), ("u2", (2, 0)), ("i1", (1,)), ("?", None)]:
        x = random.integers(100, size=(9, 8, 7)).astype(dtype)
        size, origin = random_window(random, dims or x.shape, 7)
        found = remote.nanmedian_filter(x, size, dims, mode=mode, cval=1, origin=origin, middle="upper")
        by_dim = [dict(zip(dims or range(3), each, strict=True)) for each in (size, origin)]
        size, origin = (
            [given.get(dim, default) for dim in range(3)] for given, default in zip(by_dim, (1, 0), strict=True)
        )
        expected = scipy.ndimage.median_filter(x, size, mode=mode, cval=1, origin=origin)
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize(("dtype", "cval"), [("u1", -1), ("i2", 0.5), ("i8", np.nan), ("?", 2)])
def test_a_constant_that_the_type_cannot_hold_is_refused(remote, dtype, cval):
    with pytest.raises(gradwire.InvalidArgument, match=f"cval is {cval}, which .* cannot hold"):
        remote.nanmedian_filter(np.ones(3, dtype), 3, mode="constant", cval=cval)


def test_only_the_frame_and_its_result_travel(server, no_checkpoints):
    frame = np.random.default_rng(0).random((200, 200))
    with server.connect(recover=False) as remote:
        on_server = remote.put(frame)
        found = remote.get(on_server - remote.nanmedian_filter(on_server, 25))
        stats = remote.stats()
    assert stats.round_trips <= 2 and max(stats.bytes_sent, stats.bytes_received) < 1.02 * frame.nbytes
    assert found[100, 100] == frame[100, 100] - np.median(frame[88:113, 88:113])
