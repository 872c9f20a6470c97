"""NumPy's and `scipy.signal`'s convolutions."""

from functools import partial

import numpy as np
import pytest
import scipy.ndimage
import scipy.signal

import gradwire
from gradwire.frontends.numpy.windows import correlation
from gradwire.scipy import signal
from tests.arrays.filtering import TYPES, agree, assert_close, check_gradients, draw, pick, traffic

MODES = ["full", "same", "valid"]


def agrees(remote, name, *arrays, **options):
    agree(remote, getattr(signal, name), getattr(scipy.signal, name), *arrays, **options)


def shapes(random, ndim, mode):
    """In "valid" mode, one fits within the other."""
    pair = random.integers(1, 8, (2, ndim))
    return random.permutation(np.sort(pair, 0) if mode == "valid" else pair).tolist()


@pytest.mark.parametrize("function", [np.convolve, np.correlate])
@pytest.mark.parametrize("mode", MODES)
def test_numpys_agree(remote, function, mode):
    random = np.random.default_rng([MODES.index(mode), len(function.__name__)])
    for dtype in [*TYPES, "f2"]:
        x, y = (draw(random, random.integers(1, 9), each) for each in (dtype, pick(random, [dtype, "i1"])))
        agree(remote, function, function, x, y, mode=mode, local=pick(random, [(), (0,), (1,)]))


@pytest.mark.parametrize("lengths", [(9, 4), (4, 9), (6, 6), (150, 90)])
def test_a_gap_in_either_vector_reaches_only_its_own_outputs(remote, lengths):
    random = np.random.default_rng(lengths)
    for mode in MODES:
        x, y = (draw(random, length, "f8", gaps=True) for length in lengths)
        agree(remote, np.correlate, np.correlate, x, y, mode=mode)
        agree(remote, np.convolve, np.convolve, np.ones_like(x), y, mode=mode, local=(1,))


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "i8", "u8"])
def test_long_sums_of_integers_are_exact_and_wrap_round(remote, dtype):
    random = np.random.default_rng(0)
    agree(remote, np.convolve, np.convolve, draw(random, 300, dtype), draw(random, 260, dtype))


@pytest.mark.parametrize(("data", "weights"), [((131,), (70,)), ((3, 12, 11), (1, 9, 8)), ((4, 5, 4, 5), (3, 4, 2, 3))])
def test_weights_beyond_the_ops_limits_go_in_pieces(remote, monkeypatch, data, weights):
    monkeypatch.setattr(correlation, "_LONGEST_WINDOW", 23)
    random = np.random.default_rng(1)
    x, y = draw(random, data, "f8", gaps=True), draw(random, weights, "f8")
    agrees(remote, "convolve", x, y, method="direct", local=(1,))


@pytest.mark.parametrize("name", ["convolve", "correlate"])
@pytest.mark.parametrize("method", ["auto", "direct", "fft"])
def test_every_method_agrees(remote, name, method):
    random = np.random.default_rng([len(name), len(method)])
    for turn, dtype in enumerate(TYPES[1:]):
        mode, is_direct = MODES[turn % 3], method != "fft"
        pair = [np.minimum(shape, 4) for shape in shapes(random, random.integers(1, 4), mode)]
        x, y = (draw(random, shape, dtype, gaps=is_direct, small=not is_direct) for shape in pair)
        agrees(remote, name, x, y, mode=mode, method=method, local=pick(random, [(), (0,), (1,)]))


def test_auto_takes_the_fft_where_scipy_does_and_stays_exact_for_integers(remote, monkeypatch):
    monkeypatch.setattr(signal.convolution, "_MOST_DIRECT_WEIGHTS", 0)
    random = np.random.default_rng(2)
    x, y = draw(random, (40, 40), "f8"), draw(random, (20, 20), "f8")
    x[0, 0] = np.nan
    assert np.isnan(remote.get(signal.convolve(remote.put(x), y))).all()
    agrees(remote, "convolve", x, y)
    for dtype, small in (("i8", False), ("u8", False), ("i2", True)):
        agrees(remote, "correlate", *[draw(random, each.shape, dtype, small=small) for each in (x, y)])


@pytest.mark.parametrize("name", ["fftconvolve", "oaconvolve"])
@pytest.mark.parametrize("mode", MODES)
def test_products_of_spectra_agree(remote, name, mode):
    random = np.random.default_rng([len(name), MODES.index(mode)])
    cases = [
        ((200,), (5,), None),
        ((4, 60), (70, 90), None),
        ((50, 3, 41), (4, 1, 2), (2, -3)),
        ((1, 30), (3, 4), 1),
        ((5, 1), (1, 4), None),
        ((), (), None),
        ((0, 2), (2, 2), None),
    ]
    if mode != "valid":
        cases.append(((3, 50), (40, 4), None))
    for first, second, axes in cases:
        dtype = pick(random, TYPES)
        agrees(remote, name, draw(random, first, dtype), draw(random, second, dtype), mode=mode, axes=axes)


def test_a_nan_spoils_the_same_block_as_in_scipys_overlap_add(remote):
    x = np.ones(500)
    x[250] = np.nan
    agrees(remote, "oaconvolve", x, np.ones(7))


@pytest.mark.parametrize("name", ["convolve2d", "correlate2d"])
@pytest.mark.parametrize("boundary", ["fill", "wrap", "symm"])
def test_planes_agree_at_every_boundary(remote, name, boundary):
    random = np.random.default_rng([len(name), ord(boundary[0])])
    for mode in MODES * 2:
        dtype = pick(random, TYPES[1:-2] if mode == "valid" else TYPES[1:])
        x, y = (draw(random, np.minimum(shape, 4), dtype, gaps=True) for shape in shapes(random, 2, mode))
        agrees(remote, name, x, y, mode=mode, boundary=boundary, fillvalue=3)


@pytest.mark.parametrize(
    ("name", "first", "second", "options"),
    [
        ("convolve", (9,), (4,), {}),
        ("correlate", (70,), (90,), {"method": "direct"}),
        ("correlate2d", (10, 9), (9, 8), {"boundary": "symm", "mode": "same"}),
        ("fftconvolve", (6, 5), (3, 4), {"mode": "same"}),
        ("oaconvolve", (90,), (4,), {}),
    ],
)
def test_both_operands_get_gradients(remote, name, first, second, options):
    random = np.random.default_rng(3)
    ours, theirs = (partial(getattr(module, name), **options) for module in (signal, scipy.signal))
    check_gradients(remote, ours, theirs, random.normal(size=first), random.normal(size=second))


@pytest.mark.parametrize("function", [np.convolve, signal.convolve, signal.fftconvolve, signal.oaconvolve])
def test_nothing_the_size_of_the_data_travels(remote, no_checkpoints, function):
    x, y = remote.put((np.ones(20_000), np.ones(70)))
    grown = traffic(remote, lambda: function(x, y))
    assert grown["round_trips"] == 1 and grown["bytes_sent"] + grown["bytes_received"] < 20_000


def test_a_result_shares_nothing_with_its_operands(remote):
    x = remote.put(np.arange(3.0))
    for result in (np.convolve(x, 1), np.correlate([1], x), signal.fftconvolve(x, [1]), signal.convolve(x, [1])):
        result[:] = -1
    assert x.tolist() == [0, 1, 2]


def test_an_autocorrelation_takes_little_memory(start_server):
    x = np.random.default_rng(4).normal(size=9000)
    with start_server("--memory-limit", "32MiB").connect() as small:
        agree(small, np.correlate, np.correlate, x, x, mode="full")


def test_an_array_within_a_wrapper_is_not_downloaded(remote):
    x = np.arange(5.0)
    moved = remote.put(x)
    for wrapped in (moved.flat, pytest.importorskip("xarray").DataArray(moved)):
        found = signal.fftconvolve([1, 2], in2=wrapped)
        assert isinstance(found, gradwire.Array)
        assert_close(remote.get(found), np.convolve([1, 2], x))


def test_scipys_helpers_are_passed_on_and_what_is_lacking_is_explained():
    assert signal.firwin is scipy.signal.firwin and signal.correlation_lags is scipy.signal.correlation_lags
    assert gradwire.scipy.ndimage.generate_binary_structure is scipy.ndimage.generate_binary_structure
    with pytest.raises(AttributeError, match=r"call scipy\.signal\.lfilter on remote\.get"):
        _ = signal.lfilter
    with pytest.raises(AttributeError, match=r"has no attribute 'lfliter'$"):
        _ = signal.lfliter


def test_a_call_with_nothing_on_the_server_is_scipys():
    assert_close(signal.fftconvolve([1.0, 2.0], [1.0, 1.0]), np.array([1.0, 3.0, 2.0]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: np.convolve(x, [1]), "expected vectors"),
        (lambda x: np.correlate(x[0], []), "not empty"),
        (lambda x: np.convolve(x[0], [1], "f"), "mode is 'f'"),
        (lambda x: signal.convolve(x, [1]), "same dimensionality"),
        (lambda x: signal.convolve(x, x, method="fast"), "method is 'fast'"),
        (lambda x: signal.correlate(x, x.T, "valid"), "at least as large"),
        (lambda x: signal.fftconvolve(x, x.T, axes=0), "incompatible"),
        (lambda x: signal.oaconvolve(x, x, axes=()), "cannot be empty"),
        (lambda x: signal.convolve2d(x, x, boundary="edge"), "boundary is 'edge'"),
        (lambda x: signal.convolve2d(x, x, fillvalue=1j), "fillvalue is 1j"),
        (lambda x: signal.correlate2d(x[:1] * 1j, x, "valid"), "conjugates the wrong one"),
        (lambda x: signal.medfilt(x, 2), "should be odd"),
    ],
)
def test_bad_arguments_are_named(remote, call, message):
    with pytest.raises(gradwire.InvalidArgument, match=message):
        call(remote.put(np.ones((2, 3))))
