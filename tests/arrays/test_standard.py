"""`remote.xp` against array-api-strict, the standard's reference namespace."""

import inspect
import subprocess
import sys

import numpy as np
import pytest

import gradwire
from tests.arrays.compare import assert_same
from tests.support.servers import clean_environment

pytestmark = pytest.mark.usefixtures("no_checkpoints")

strict = pytest.importorskip("array_api_strict")

# Its own settings, and what came after 2024.12.
NOT_OURS = {"Device", "isin", "broadcast_shapes", "__version__"}
CALLS = """
xp.arange(2, 11, 3), xp.arange(1, 0, -0.25, dtype=xp.float32), xp.linspace(0, 1j, 5, endpoint=False), xp.eye(3, 2, k=-1)
xp.asarray([[1, 2**63 + 1]], dtype=xp.uint64), xp.asarray(True)
xp.full((2,), 7), xp.ones(2, dtype=xp.bool), xp.zeros(())
xp.clip(xp.astype(x, xp.float32), max=2), xp.sort(x, descending=True), xp.argsort(x, axis=0, descending=True)
xp.std(x, correction=1), xp.sum(xp.astype(x, xp.uint8), axis=0), xp.cumulative_sum(x, axis=1, include_initial=True)
xp.take_along_axis(x, xp.asarray([[-1], [0]])), xp.where(x > 1, x, 0.0), xp.expand_dims(x, axis=-1), *xp.unique_all(x)
xp.fft.fftfreq(5, d=0.1), xp.fft.rfftfreq(6, dtype=xp.float32), xp.fft.irfftn(xp.fft.rfftn(x), s=(2, 3), axes=(0, 1))
"""


@pytest.fixture(autouse=True)
def standard_of_2024():
    with strict.ArrayAPIStrictFlags(api_version="2024.12"):
        yield


def assert_takes_the_same(ours, theirs, name):
    """It may take more: further optional parameters, and keywords by position too."""
    own = inspect.signature(ours).parameters
    for position, parameter in enumerate(inspect.signature(theirs).parameters.values()):
        if parameter.kind is not parameter.KEYWORD_ONLY:
            assert list(own.values())[position].kind is not parameter.KEYWORD_ONLY, name
        if parameter.kind in (parameter.KEYWORD_ONLY, parameter.POSITIONAL_OR_KEYWORD) and parameter.name[0] != "_":
            assert parameter.name in own and own[parameter.name].kind is not parameter.POSITIONAL_ONLY, name
            has_plain_default = isinstance(parameter.default, bool | int | float | str)
            assert not has_plain_default or own[parameter.name].default == parameter.default, name


def test_every_name_is_there_and_takes_the_standards_arguments(remote):
    for ours, theirs in ((remote.xp, strict), (remote.xp.fft, strict.fft)):
        for name in {name for name in theirs.__all__ if "strict" not in name.lower()} - NOT_OURS:
            if inspect.isfunction(expected := getattr(theirs, name)):
                assert_takes_the_same(getattr(ours, name), expected, name)
            assert hasattr(ours, name)


def test_an_array_has_every_attribute(remote):
    names = {name for name in vars(type(strict.zeros(1))) if name[0] != "_" or name.endswith("__")}
    ours = remote.xp.zeros(1)
    assert not names - set(dir(ours)) - {"__array_priority__", "__buffer__", "__release_buffer__", "__annotations__"}
    assert ours.__array_namespace__() is remote.xp
    assert ours.device == remote.xp.__array_namespace_info__().default_device()


def test_inspection(remote):
    ours, theirs = remote.xp.__array_namespace_info__(), strict.__array_namespace_info__()
    assert ours.capabilities().keys() == theirs.capabilities().keys()
    assert ours.default_dtypes().keys() == theirs.default_dtypes().keys()
    for kind in (None, "bool", "numeric", "unsigned integer", ("integral", "complex floating")):
        assert ours.dtypes(kind=kind).keys() == theirs.dtypes(kind=kind).keys()


@pytest.mark.parametrize("line", CALLS.strip().splitlines(), ids=lambda line: line[:20])
def test_values(remote, line):
    function, x = eval(f"lambda xp, x: [{line}]"), [[3.0, 1, 3], [0, 5, 1]]
    expected = [np.from_dlpack(each) for each in function(strict, strict.asarray(x))]
    assert_same(remote.get(function(remote.xp, remote.xp.asarray(x))), expected)


def test_arrays_move_between_clients_and_libraries(server, remote):
    with server.connect() as other:
        moved = remote.xp.arange(3).to_device(other.xp.zeros(()).device)
        assert moved.__array_namespace__() is other.xp
        assert np.from_dlpack(moved + 1).tolist() == [1, 2, 3]
    assert isinstance(remote.xp.from_dlpack(np.ones(2)), gradwire.Array)


SCIPY_PROGRAM = """
import numpy as np, scipy.fft, scipy.signal, scipy.special, scipy.stats, gradwire
x = np.random.default_rng(0).random((50, 400))
with gradwire.connect() as remote:
    moved = remote.put(x)
    convolved = lambda x: scipy.signal.fftconvolve(x, x[:5, :5])
    for function in (scipy.fft.rfft, scipy.special.softmax, scipy.stats.skew, convolved):
        before = remote.stats().bytes_received
        found = function(moved)
        assert isinstance(found, gradwire.Array) and remote.stats().bytes_received - before < 2000, function
        np.testing.assert_allclose(remote.get(found), function(x), atol=1e-10)
"""


def test_scipy_runs_on_the_server(server):
    environment = clean_environment(GRADWIRE_ADDRESS=server.address, SCIPY_ARRAY_API="1")
    done = subprocess.run([sys.executable, "-c", SCIPY_PROGRAM], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
