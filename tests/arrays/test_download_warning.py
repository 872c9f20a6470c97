"""The warning for a large Array that another library downloads."""

import importlib
import io
import pickle
import sys
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice

import numpy as np
import pandas
import pytest
import scipy.fft
import scipy.interpolate
import scipy.io
import scipy.ndimage
import scipy.optimize
import scipy.signal
import scipy.sparse.linalg
import scipy.stats
from matplotlib import cbook
from scipy.signal import welch as renamed
from scipy.spatial import cKDTree

from gradwire import DownloadWarning, NotLocal

pytestmark = pytest.mark.usefixtures("no_checkpoints")
LENGTH = 1 << 17
RANDOM = np.random.default_rng(0)
SPLINE = scipy.interpolate.CubicSpline([0, 1, 2], [1, 2, 0])


@pytest.fixture(scope="module")
def large(remote):
    """Exactly 1 MiB, of which the client has no copy."""
    return remote.xp.arange(float(LENGTH))


def warnings_of(function, *args):
    with warnings.catch_warnings(record=True, action="always") as caught:
        function(*args)
    return [each for each in caught if each.category is DownloadWarning]


def identity():
    return scipy.sparse.eye_array(LENGTH, format="csr")


@pytest.mark.parametrize(
    ("call", "name", "twin"),
    [
        (lambda x: renamed(x, nperseg=1 << 15), "scipy.signal.welch", "gradwire.scipy.signal.welch"),
        (lambda x: list(map(scipy.signal.hilbert, [x])), "scipy.signal.hilbert", "gradwire.scipy.signal.hilbert"),
        (lambda x: scipy.sparse.linalg.cg(identity(), x), "scipy.sparse.linalg.cg", "gradwire.scipy.sparse.linalg.cg"),
        (lambda x: scipy.ndimage.median_filter(x, 3), "scipy.ndimage.median_filter", "gradwire.scipy.ndimage.median_"),
        (lambda x: scipy.fft.dct(x), "scipy.fft.dct", "remote.fft.dct (or scipy.fft.set_backend(remote.fft))"),
        (lambda x: partial(scipy.fft.rfft, n=4)(x), "scipy.fft.rfft", "remote.fft.rfft"),
        (lambda x: scipy.stats.skew(x), "scipy.stats.skew", None),
        (lambda x: scipy.stats.norm.fit(x), "scipy.stats.norm.fit", None),
        (lambda x: scipy.signal.check_COLA(x, LENGTH, 0), "scipy.signal.check_COLA", None),
        (
            lambda x: scipy.signal.ShortTimeFFT(np.ones(1 << 15), 1 << 15, 1).stft(x),
            "scipy.signal.ShortTimeFFT.stft",
            None,
        ),
        (lambda x: cKDTree(x.reshape(4, -1)), "scipy.spatial.cKDTree", None),
        (lambda x: RANDOM.choice(x), "numpy.random.Generator.choice", None),
        (lambda x: RANDOM.choice(x, size=2), "numpy.random.Generator.choice", None),
        (lambda x: SPLINE(x), "scipy.interpolate.CubicSpline", None),
        (lambda x: np.ma.masked_invalid(x), "numpy.ma.masked_invalid", None),
    ],
)
def test_a_line_gets_one_warning_that_names_the_function_and_its_twin(large, call, name, twin):
    (warning,) = warnings_of(call, large)
    assert (warning.filename, warning.lineno) == (__file__, call.__code__.co_firstlineno)
    assert str(warning.message).startswith(f"{name} downloads")
    assert (twin or "remote.get") in str(warning.message)
    assert not warnings_of(call, large)


def test_what_the_user_asks_for_gives_none(remote, large):
    def meant(convert):
        np.asarray(large), np.array([large]), convert(large), np.from_dlpack(large), remote.get(large), large.tolist()
        print(large, file=io.StringIO()), pickle.dumps(large), np.save(io.BytesIO(), [large])
        large.to_numpy(), scipy.io.savemat(io.BytesIO(), {"x": large})
        scipy.optimize.fixed_point(lambda x: np.asarray(large)[1], 1.0)

    assert not warnings_of(meant, np.ascontiguousarray)


def test_less_than_a_mebibyte_gives_none_until_the_parts_of_a_large_array_add_up(large):
    def rows(x):
        return [scipy.fft.dct(row) for row in x]

    assert not warnings_of(lambda: scipy.fft.dct(large[1:]))
    assert not warnings_of(rows, [large[: LENGTH // 2] + 1] * 3)
    (warning,) = warnings_of(rows, large.reshape(4, -1))
    assert "in parts" in str(warning.message)


def test_as_an_error_it_prevents_the_download_each_time(remote, large):
    before = remote.stats().round_trips
    for _ in range(2):
        with warnings.catch_warnings(action="error"), pytest.raises(DownloadWarning):
            scipy.fft.dct(large)
    assert remote.stats().round_trips == before


@pytest.mark.parametrize("files", [("<stdin>", "<stdin>"), ("/ipykernel_1/1.py", "/ipykernel_1/2.py")])
def test_each_input_of_a_prompt_or_a_notebook_has_lines_of_its_own(large, files):
    names = {"__name__": "__main__", "scipy": scipy, "x": large}
    for source, file in zip(("y = scipy.fft.dct(x)", "z = scipy.fft.dct(x)"), files, strict=True):
        assert [each.filename for each in warnings_of(exec, compile(source, file, "exec"), names)] == [file]


def test_a_thread_without_any_of_the_users_code_warns_too(large):
    with ThreadPoolExecutor() as pool:
        (warning,) = warnings_of(lambda: pool.submit(scipy.signal.hilbert, large).result())
    assert str(warning.message).startswith("scipy.signal.hilbert")


INSTALLED = """
import numpy, scipy.fft
def convert(x): return _convert(x)
def _convert(x): return numpy.asarray(x)
def export(x): return numpy.from_dlpack(x)
def transform(x): return scipy.fft.dct(x)
def connect(address):
    import gradwire
    gradwire.connect(address).close()
"""


@pytest.mark.parametrize("package", ["a_library", "importing", "connecting"])
def test_an_installed_package_is_the_users_if_it_uses_gradwire(server, large, tmp_path, monkeypatch, package):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / f"{package}.py").write_text(INSTALLED + "from gradwire import Array" * (package == "importing"))
    monkeypatch.syspath_prepend(folder)
    module = importlib.import_module(package)
    if package == "connecting":
        module.connect(server.address)

    def use():
        module.convert(large)
        module.export(large)
        module.transform(large)

    found = [(each.filename, str(each.message).split()[0]) for each in warnings_of(use)]
    del sys.modules[package]
    of_library = [(__file__, f"a_library.{name}") for name in ("convert", "export", "transform")]
    assert found == (of_library if package == "a_library" else [(module.__file__, "scipy.fft.dct")])


def test_looking_at_the_callers_frame_keeps_nothing_alive(large):
    convert, x = np.asarray, large + 1
    convert(x)
    watched = weakref.ref(x)
    del x
    assert watched() is None


def test_a_library_that_goes_through_the_values_one_by_one_warns_early(large):
    with warnings.catch_warnings(action="error"):
        assert len(list(islice(large, 200))) == 200
        with pytest.raises(DownloadWarning, match=r"pandas\.Series\.isin"):
            pandas.Series([1.0]).isin(large)


def test_matplotlib_reads_an_array_at_once(remote):
    x, before = remote.xp.arange(50.0), remote.stats().round_trips
    (summary,) = cbook.boxplot_stats(x)
    assert (summary["med"], remote.stats().round_trips - before) == (24.5, 1)


def test_the_refusal_of_a_sparse_array_names_the_twin(remote):
    with pytest.raises(ValueError, match="unrecognized") as raised:
        scipy.sparse.linalg.spsolve(remote.put(scipy.sparse.eye_array(3, format="csr")), np.ones(3))
    assert isinstance(raised.value.__cause__, NotLocal)
    assert "gradwire.scipy.sparse.linalg.spsolve" in str(raised.value.__cause__)
