"""`gradwire.scipy.ndimage`, and the median filters of `signal`."""

import inspect
from functools import partial

import numpy as np
import pytest
import scipy.ndimage
import scipy.signal
from numpy.lib.stride_tricks import sliding_window_view

import gradwire
from gradwire.scipy import ndimage, signal
from gradwire.scipy.ndimage import medians
from gradwire_protos import limits
from tests.arrays.filtering import TYPES, agree, assert_close, check_gradients, draw, pick, traffic

MODES = ["reflect", "constant", "nearest", "mirror", "wrap", "grid-mirror", "grid-constant", "grid-wrap"]
RING = np.array([[1, 1, 1], [1, 0, 1], [0, 1, 1], [1, 0, 0]], bool)


def agrees(remote, name, *arrays, **options):
    agree(remote, getattr(ndimage, name), getattr(scipy.ndimage, name), *arrays, **options)


def random_call(random, name, mode):
    """Arrays, and a value for most of the arguments that the function takes."""
    takes, is_line = inspect.signature(getattr(scipy.ndimage, name)).parameters, name.endswith("1d")
    orders, ndim = name.startswith("m"), int(random.integers(2, 4))
    dtype = pick(random, TYPES[:-2] if orders else TYPES)
    x = draw(random, random.integers(2, 7, ndim), dtype, gaps=not orders and "uniform" not in name, small=True)
    axes = sorted(random.permutation(ndim)[: random.integers(1, 3)].tolist())
    sizes = random.integers(1, 6, 1 if is_line else len(axes)).tolist()

    def each(values):
        return values[0] if is_line else values

    options = {
        "mode": mode,
        "cval": pick(random, [0, 1, 1.5]),
        "axis": axes[0] - ndim,
        "axes": axes,
        "origin": each([int(random.integers(-(size // 2), (size + 1) // 2)) for size in sizes]),
        "size": each(sizes),
        "sigma": 0.6 if "magnitude" in name else each([pick(random, [0.4, 1.1]) for _ in sizes]),
        "order": each([int(random.integers(3)) for _ in sizes]),
        "radius": pick(random, [None, 2]),
        "truncate": 3.0,
        "output": None if x.dtype.kind in "fc" else pick(random, [None, None, np.float32, np.int16]),
    }
    if name in ("gaussian_filter", "uniform_filter", "laplace"):
        options["mode"] = [mode, pick(random, MODES)][: len(axes)]
    if "footprint" in takes and len(axes) == 2 and random.random() < 0.7:
        options |= {"size": None, "footprint": RING, "origin": [-2, 1]}
    weights = [draw(random, sizes, pick(random, ["f8", "f8", "i1", "c16"]))] if "weights" in takes else []
    return [x, *weights], {key: value for key, value in options.items() if key in takes}


@pytest.mark.parametrize("name", ndimage.__all__)
def test_every_filter_agrees_in_every_mode(remote, name):
    ours, theirs = (inspect.signature(getattr(module, name)).parameters.values() for module in (ndimage, scipy.ndimage))
    assert [(each.name, each.kind, each.default) for each in ours] == [(x.name, x.kind, x.default) for x in theirs]
    random = np.random.default_rng(list(name.encode()))
    for mode in MODES:
        arrays, options = random_call(random, name, mode)
        agrees(remote, name, *arrays, local=pick(random, [(), (1,)]), **options)


def test_integers_are_truncated_after_each_pass_as_scipy_does_to_the_last_bit(remote):
    flat = np.repeat(np.arange(256, dtype=np.uint8), 9).reshape(-1, 3, 3)
    # Which widths lose a count depends on the last bit of the processor's `exp`.
    sigmas = np.linspace(0.5, 3, 11).tolist()
    assert any((scipy.ndimage.gaussian_filter(flat, sigma, axes=(1, 2)) != flat).any() for sigma in sigmas)
    for sigma in sigmas:
        agrees(remote, "gaussian_filter", flat, sigma=sigma, axes=(1, 2))
    agrees(remote, "uniform_filter", flat, size=49, axes=(1, 2))
    for local in ((), (1,)):
        agrees(remote, "correlate", flat, np.full((1, 3, 3), 1 / 9), local=local)
        agrees(remote, "correlate1d", flat, np.array([0.1, 0.2, 0.4, 0.2, 0.1]), local=local)


def test_an_integer_filter_may_take_more_ops_than_one_program_holds(remote):
    flat, weights = np.full((2, 2), 100, np.uint8), np.full((59, 59), 1 / 59**2)
    assert 3 * weights.size > limits.MAX_PROGRAM_NODES
    agrees(remote, "correlate", flat, weights, mode="nearest", local=(1,))


def test_an_offset_cancels_in_a_derivative_and_single_precision_is_added_in_double(remote):
    flat = remote.put(np.full(9, 1e12 / 3))
    assert not remote.get(ndimage.gaussian_filter1d(flat, 10, order=1)).any()
    agrees(remote, "correlate", np.array([1e8, 1, -1e8] * 3, np.float32), np.ones(3), mode="wrap")


@pytest.mark.parametrize("local", [(), (1,)])
@pytest.mark.parametrize("shape", [(3, 3), (9, 10)])
def test_nothing_beneath_a_weight_too_small_to_count_reaches_the_result(remote, local, shape):
    random = np.random.default_rng(0)
    weights = random.choice([0, 1e-17, np.nan, 1, -2], shape)
    agrees(remote, "correlate", draw(random, (14, 15), "f8", gaps=True), weights, local=local)


def test_where_scipy_is_accidental_the_answer_is_the_right_one(remote):
    x = np.array([1e17, 1, 2, 3, np.nan, 4, 5, 6, 7])
    found = remote.get(ndimage.uniform_filter(remote.put(x), 3))
    np.testing.assert_allclose(found, sliding_window_view(np.pad(x, 1, "symmetric"), 3).mean(1))
    short, long = x[1:4], np.arange(71.0)
    expected = np.correlate(np.pad(short, 35, "symmetric"), long)
    assert_close(remote.get(ndimage.correlate(remote.put(short), long)), expected)
    assert ndimage.correlate1d(remote.put(short), [1e-20, 0, 0]).tolist() == [1e-20, 1e-20, 2e-20]
    line, holes = np.array([5, 1, 4, 2, 3, 9]), np.array([1, 0, 1, 0, 1])
    expected = scipy.ndimage.median_filter(line[None], footprint=holes[None])[0]
    assert_close(remote.get(ndimage.median_filter(remote.put(line), footprint=holes)), expected)


def test_an_extreme_takes_a_cval_that_the_input_cannot_hold(remote):
    x = draw(np.random.default_rng(0), (5, 6), "u1")
    agrees(remote, "minimum_filter", x, size=3, mode="constant", cval=np.inf)


def test_a_footprints_median_goes_in_groups(remote, monkeypatch):
    monkeypatch.setattr(medians, "_GROUP_ELEMENTS", 200)
    agrees(remote, "median_filter", draw(np.random.default_rng(0), (7, 11), "f4"), footprint=RING)


@pytest.mark.parametrize("name", ["medfilt", "medfilt2d"])
def test_signals_medians_agree(remote, name):
    random = np.random.default_rng(0)
    for dtype, size in (("u1", 3), ("i4", (1, 5)), ("f4", None), ("f8", (5, 3))):
        agree(remote, getattr(signal, name), getattr(scipy.signal, name), draw(random, (6, 7), dtype), kernel_size=size)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (partial(ndimage.median_filter, size=3), "remote.nanmedian_filter"),
        (partial(ndimage.median_filter, footprint=[1, 0, 1]), "remote.nanmedian_filter"),
        (signal.medfilt, "remote.nanmedian_filter"),
        (partial(ndimage.maximum_filter, size=3), "no NaN"),
    ],
)
def test_a_filter_that_orders_refuses_nan_when_it_is_read(remote, call, message):
    result = call(remote.put(np.array([1, np.nan, 2])))
    with pytest.raises(gradwire.InvalidArgument, match=message):
        remote.get(result)


def test_output_is_written_through_a_view_or_over_the_input(remote):
    x = np.arange(12.0).reshape(3, 4) ** 2
    moved, frames = remote.put((x, np.zeros((2, 3, 4), np.int32)))
    view = frames[1]
    assert ndimage.gaussian_filter(x, 1, output=view) is view
    assert_close(remote.get(frames)[1], scipy.ndimage.gaussian_filter(x, 1, output=np.int32))
    ndimage.gaussian_filter(moved, 0)[:] = 0
    assert ndimage.laplace(moved, moved) is moved
    assert_close(remote.get(moved), scipy.ndimage.laplace(x))


@pytest.mark.parametrize("shape", [(), (0, 3)])
def test_arrays_without_dims_or_elements(remote, shape):
    x = np.full(shape, 3.0)
    agrees(remote, "gaussian_filter", x, sigma=1)
    agrees(remote, "correlate", x, np.full([2] * len(shape), 2.0))
    for name in ("uniform_filter", "median_filter", "minimum_filter"):
        agrees(remote, name, x, size=3)


@pytest.mark.parametrize(
    ("name", "weights", "options"),
    [
        ("correlate", (3, 2), {"mode": "constant", "cval": 2}),
        ("convolve", (9, 8), {"mode": "mirror"}),
        ("convolve1d", (4,), {"axis": 0}),
        ("gaussian_gradient_magnitude", None, {"sigma": 0.7}),
        ("uniform_filter", None, {"size": (5, 2), "mode": "wrap"}),
        ("maximum_filter", None, {"size": 3}),
        ("median_filter", None, {"size": (2, 3)}),
        ("median_filter", None, {"footprint": RING}),
    ],
)
def test_inputs_and_weights_get_gradients(remote, name, weights, options):
    random = np.random.default_rng(0)
    arrays = [random.normal(size=shape) for shape in ((6, 7), weights) if shape]
    if weights:
        # A weight that is skipped still has a gradient.
        arrays[1].flat[0] = 0
    check_gradients(
        remote, *[partial(getattr(module, name), **options) for module in (ndimage, scipy.ndimage)], *arrays
    )


def test_weights_may_be_a_pin_or_an_array_from_outside_the_function(remote):
    x, weights = np.arange(12.0).reshape(3, 4), np.array([[1.0, 2], [3, -4]])
    for ours, theirs in ((ndimage.convolve, scipy.ndimage.convolve), (signal.correlate, scipy.signal.correlate)):
        assert_close(remote.get(ours(remote.put(x), remote.pin(weights))), theirs(x, weights))
    held = remote.put(weights)
    value, _ = remote.value_and_grad(lambda image: ndimage.convolve(image, held).sum())(x)
    assert float(value) == scipy.ndimage.convolve(x, weights).sum()


def test_windows_that_would_not_fit_the_server_are_never_all_built(start_server):
    random = np.random.default_rng(0)
    x, weights = random.normal(size=(200, 200)), random.normal(size=(21, 21))
    with start_server("--memory-limit", "96MiB").connect() as small:
        agrees(small, "correlate", x, weights, local=(1,))
        agrees(small, "median_filter", x, footprint=weights > 1.5)


def test_a_filter_runs_within_fuse(remote):
    x = np.arange(20, dtype=np.uint8).reshape(4, 5) ** 2
    fused = remote.fuse(lambda image, weights: ndimage.convolve1d(ndimage.sobel(image), weights))
    weights = np.array([0.3, 0.4, 0.3])
    assert_close(fused(x, weights), scipy.ndimage.convolve1d(scipy.ndimage.sobel(x), weights))


@pytest.mark.parametrize(
    "call",
    [
        partial(ndimage.gaussian_filter, sigma=2),
        partial(ndimage.uniform_filter, size=101),
        partial(ndimage.convolve, weights=np.ones((9, 9))),
        partial(ndimage.median_filter, size=5),
        partial(ndimage.median_filter, footprint=RING),
    ],
)
def test_nothing_the_size_of_the_data_travels(remote, no_checkpoints, call):
    x = remote.put(np.ones((150, 150)))
    grown = traffic(remote, lambda: call(x))
    assert grown["round_trips"] == 1 and grown["bytes_sent"] + grown["bytes_received"] < 15_000


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ndimage.sobel(x, output=np.empty(x.shape)), "into a local array"),
        (lambda x: ndimage.sobel(x, output=x.T), "input's shape"),
        (lambda x: ndimage.sobel(x * 1j, output=x), "expected a complex one"),
        (lambda x: ndimage.sobel(x.astype("f2")), "float16"),
        (lambda x: ndimage.sobel(x, mode="edge"), "mode 'edge'"),
        (lambda x: ndimage.sobel(x, cval=1j), "cval is 1j"),
        (lambda x: ndimage.gaussian_filter(x, [1, 2, 3]), "sigma has 3 entries"),
        (lambda x: ndimage.gaussian_filter(x, x[0, 0]), "sigma is on the server"),
        (lambda x: ndimage.gaussian_filter(x, 1, radius=-1), "radius is -1"),
        (lambda x: ndimage.uniform_filter(x, 3, origin=2), "origin 2 is invalid"),
        (lambda x: ndimage.correlate(x, [1, 2]), "expected 2 dims"),
        (lambda x: ndimage.correlate(x, x, axes=(1, 0)), "as if they were sorted"),
        (lambda x: ndimage.median_filter(x), "no footprint"),
        (lambda x: ndimage.median_filter(x, footprint=x > 0), "footprint is on the server"),
        (lambda x: ndimage.median_filter(x, 3, mode="constant", cval=np.nan), "cval=nan"),
        (lambda x: ndimage.median_filter(x.astype("u1"), 3, mode="constant", cval=-1), "uint8 cannot hold"),
    ],
)
def test_bad_arguments_are_named(remote, call, message):
    with pytest.raises(gradwire.InvalidArgument, match=message):
        call(remote.put(np.ones((2, 3))))
