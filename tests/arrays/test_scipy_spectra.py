"""The spectral functions of `gradwire.scipy.signal`, beside SciPy's."""

import inspect
import warnings
from functools import partial

import numpy as np
import pytest
import scipy.signal
import torch

import gradwire
from gradwire.scipy import signal
from tests.arrays.compare import sample

pytestmark = pytest.mark.usefixtures("no_checkpoints")
TYPES = ("float64", "float64", "float32", "complex128", "complex64", "int16", "uint8")
TAPER = np.geomspace(0.1, 1, 8)
# Callables that would give another answer on a batch of segments than on one, and along another axis.
DETRENDS = [False, "linear", lambda segment: segment - segment.mean(), lambda segment: segment - segment[..., :1]]
SEGMENTS = {"fs": [2.5], "window": ["boxcar", ("kaiser", 4.0), TAPER], "noverlap": [0, 3, 7, -2], "nfft": [9, 16]}
SIDES = {"detrend": DETRENDS, "return_onesided": [False]}
# For each function, the values that its options may take besides their defaults.
OPTIONS = {
    "welch": SEGMENTS | SIDES | {"scaling": ["spectrum"], "average": ["median"]},
    "csd": SEGMENTS | SIDES | {"scaling": ["spectrum"], "average": ["median"]},
    "coherence": SEGMENTS | {"window": ["hamming", TAPER], "detrend": DETRENDS},
    "periodogram": SIDES | {"fs": [2.5], "window": ["hann", None], "nfft": [11, 64], "scaling": ["spectrum"]},
    "stft": SEGMENTS | SIDES | {"boundary": ["even", "odd", "constant", None], "padded": [False], "scaling": ["psd"]},
    "spectrogram": SEGMENTS | SIDES | {"scaling": ["spectrum"], "mode": ["complex", "magnitude"]},
    "detrend": {"type": ["constant"], "bp": [9, [20, 4, 5]]},
    "hilbert": {"N": [1, 10, 11, 64]},
    "resample": {"window": ["hann", 5.0, lambda f: np.exp(f - 9 * f**2)], "t": [np.arange(3.0, 5, 0.5)]},
}


def outcome(function, *args, **options):
    """The result or the ValueError, and the texts of the warnings that are meant for users."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            result = function(*args, **options)
        except ValueError as error:
            result = error
    return result, {str(each.message) for each in caught if each.category is UserWarning}


def check(remote, name, *args, moved=(), **options):
    label = f"{name} of {[(np.shape(x), np.result_type(x)) for x in args]} with {options}"
    expected, warned = outcome(getattr(scipy.signal, name), *args, **options)
    given, before = remote.put((args, {key: options[key] for key in moved})), remote.stats().round_trips
    found, our_warnings = outcome(getattr(signal, name), *given[0], **options | given[1])
    assert remote.stats().round_trips == before, label
    if isinstance(expected, ValueError):
        assert isinstance(outcome(remote.get, found)[0], ValueError), label
        # A second check of the same data may have failed too, and must not reach another test.
        outcome(remote.sync)
        return
    assert our_warnings == warned, label
    found, expected = (x if isinstance(x, tuple) else (x,) for x in (found, expected))
    if not moved:
        assert [type(x) for x in found].count(gradwire.Array) == 1, label
    is_single = any(np.result_type(x).char in "fF" for x in (*args, *expected))
    for ours, theirs in zip(remote.get(found), expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), label
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1e-3)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=scale * (1e-4 if is_single else 1e-10), err_msg=label)


def draw(random, choices):
    return {key: values[random.integers(len(values))] for key, values in choices.items() if random.random() < 0.5}


@pytest.mark.parametrize("name", OPTIONS)
def test_random_arguments_give_scipys_results(remote, name):
    for seed in range(25):
        random = np.random.default_rng(seed)
        options, shape = draw(random, OPTIONS[name]), [2, 3][: seed % 3]
        options["axis"] = axis = int(random.integers(-len(shape) - 1, len(shape) + 1))
        shape.insert(axis % (len(shape) + 1), int(random.integers(30, 40)))
        args = [sample(shape, random.choice(TYPES), seed)]
        if seed % 6 == 5 and args[0].dtype.kind == "f":
            args[0].flat[7] = np.nan
        if name in ("csd", "coherence"):
            shape[axis] += seed % 3 - 1
            args.append(sample(shape, random.choice(TYPES), seed + 1))
        if name == "resample":
            options["num"] = int(random.choice([1, 2, 12, 13, shape[axis], 64, 65]))
            options["domain"] = "freq" if seed % 2 and args[0].dtype.kind in "fc" else "time"
        if "noverlap" in OPTIONS[name]:
            options["nperseg"] = 8
        check(remote, name, *args, **options)


def test_istft_of_random_arguments_gives_scipys_results(remote):
    choices = {key: SEGMENTS[key] for key in ("fs", "window", "noverlap")} | {"boundary": [False], "scaling": ["psd"]}
    for seed in range(30):
        random = np.random.default_rng(seed)
        options, is_onesided, shape = draw(random, choices), seed % 3 > 0, [2, 2, 2][: 2 + seed % 2]
        time, frequency = map(int, random.permutation(len(shape))[:2])
        shape[time], shape[frequency] = random.choice([1, 3, 30]), 5 if is_onesided else 8
        spectra, axes = (
            sample(shape, random.choice(TYPES), seed),
            {"time_axis": time - len(shape), "freq_axis": frequency},
        )
        check(remote, "istft", spectra, input_onesided=is_onesided, **axes, **options)


@pytest.mark.parametrize("mode", ["angle", "phase"])
def test_the_phases_of_a_spectrogram(remote, mode):
    check(remote, "spectrogram", sample((60, 2), float), nperseg=9, axis=0, mode=mode)


@pytest.mark.parametrize("name", [*OPTIONS, "istft"])
def test_the_signature_is_scipys_and_so_is_a_local_call(name):
    ours, theirs = (getattr(module, name) for module in (signal, scipy.signal))
    listed = [[(x.name, x.default) for x in inspect.signature(each).parameters.values()] for each in (ours, theirs)]
    assert listed[0] == listed[1]
    x = sample((3, 300), float)
    args = {"csd": (x, x), "coherence": (x, x), "resample": (x, 5)}.get(name, (x,))
    np.testing.assert_equal(ours(*args), theirs(*args))


@pytest.mark.parametrize("name", ["welch", "stft", "spectrogram"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"nperseg": 1},
        {"nperseg": 0},
        {"nperseg": 8, "noverlap": 8},
        {"nperseg": 8, "nfft": 7},
        {"nperseg": 7, "window": TAPER},
        {"nperseg": None, "window": np.ones(21)},
        {"nperseg": 8, "window": TAPER * (1 + 2j), "return_onesided": False},
        {"nperseg": 8, "window": "none such"},
        {"nperseg": 8, "scaling": "none such"},
        {"nperseg": 8, "detrend": True},
        {"nperseg": 8, "detrend": partial(scipy.signal.detrend, bp=4)},
    ],
)
def test_edges_warn_and_fail_as_at_home(remote, name, options):
    check(remote, name, sample(20, float), **options)


def test_a_warning_names_the_callers_line(remote):
    with pytest.warns(UserWarning, match="greater than signal length") as caught:
        signal.periodogram(remote.put(np.ones(5))), signal.welch(remote.put(np.ones(5)))
    assert [each.filename for each in caught] == [__file__]


def test_an_empty_signal_has_an_empty_spectrum(remote):
    for name in ("welch", "periodogram", "stft"):
        check(remote, name, np.zeros((2, 0)))
    check(remote, "csd", np.zeros((0, 2)), np.ones((5, 1)), axis=0)


def test_windows_rates_and_times_may_be_on_the_server(remote):
    x, given = sample(40, float), {"window": TAPER, "fs": np.array(3.0), "nperseg": 8, "moved": ("window", "fs")}
    for name in ("welch", "stft", "spectrogram"):
        check(remote, name, x, **given)
    check(remote, "istft", sample((5, 9), complex), **given)
    check(remote, "resample", x, num=14, t=np.arange(40.0), window=sample(40, float, 1), moved=("t", "window"))
    np.testing.assert_allclose(signal.csd(x, remote.put(x), nperseg=8)[1], scipy.signal.welch(x, nperseg=8)[1])


def test_a_trend_is_removed_beside_a_large_offset(remote):
    x = sample(5_000, float)
    for bp in (0, np.arange(0, 5_000, 100)):
        found = signal.detrend(remote.put(x + 1e9 + 1e3 * np.arange(5_000)), bp=bp)
        np.testing.assert_allclose(found, scipy.signal.detrend(x, bp=bp), atol=1e-4)


def test_only_overwrite_data_changes_an_argument(remote):
    x = sample((4, 6), complex)
    held = remote.put(x)
    signal.detrend(held), signal.resample(held, 2, domain="freq"), signal.resample(held, 8, domain="freq")
    np.testing.assert_array_equal(held, x)
    signal.detrend(held, overwrite_data=True)
    np.testing.assert_allclose(held, scipy.signal.detrend(x))


PIPELINES = {
    "welch": lambda module, x: module.welch(x, nperseg=16, detrend="linear", average="median")[1],
    "callable": lambda module, x: module.welch(x, nperseg=16, detrend=lambda part: part - part.mean())[1],
    "periodogram": lambda module, x: module.periodogram(x)[1],
    "coherence": lambda module, x: module.coherence(x, x**2, nperseg=16)[1],
    "inverse": lambda module, x: module.istft(module.stft(x, nperseg=16, noverlap=11)[2] ** 2, noverlap=11)[1],
    "envelope": lambda module, x: abs(module.hilbert(module.detrend(x, bp=[9]))),
    "resample": lambda module, x: module.resample(x, 30) + module.resample(x * 1j, 30).imag,
}


@pytest.mark.parametrize("name", PIPELINES)
def test_gradients_match_finite_differences(remote, name):
    x, direction = sample((2, 64), float)
    weights = sample(PIPELINES[name](scipy.signal, x).shape, float, 1)

    def loss(x, module=signal):
        return (PIPELINES[name](module, x) * weights).sum()

    slope = (loss(x + 1e-6 * direction, scipy.signal) - loss(x - 1e-6 * direction, scipy.signal)) / 2e-6
    for point in (x, remote.put(x)):
        value, gradient = remote.get(remote.value_and_grad(loss)(point))
        assert (value, gradient @ direction) == pytest.approx((loss(x, scipy.signal), slope), rel=1e-5)


def test_a_fused_function_of_a_torch_tensor_has_its_gradient(remote):
    x = torch.tensor(sample(64, float), requires_grad=True)
    remote.fuse(lambda x: signal.periodogram(x, detrend=False)[1].sum())(x).backward()
    torch.testing.assert_close(x.grad, 2 * x.detach())


@pytest.mark.parametrize("name", PIPELINES)
def test_a_long_signal_costs_one_small_round_trip(remote, name):
    x = remote.put(sample(20_000, float))
    remote.sync()
    before = remote.stats()
    float(PIPELINES[name](signal, x).sum())
    after = remote.stats()
    assert after.round_trips - before.round_trips == 1
    assert after.bytes_sent - before.bytes_sent + after.bytes_received - before.bytes_received < 10_000
