"""NumPy's functions and methods on Arrays, against NumPy."""

from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

from gradwire import InvalidArgument
from gradwire.frontends.numpy import functions as ours
from gradwire.frontends.numpy import lib
from tests.arrays.compare import assert_same, check, locally, sample

pytestmark = pytest.mark.usefixtures("no_checkpoints")
# Each is evaluated with an `x` of shape (3, 4, 5), an `m` of shape (4, 5) and a `v` of length 5, of one type.
ANY_TYPE = """
np.sum(x), np.sum(x, (0, 2), keepdims=True), x.sum(axis=()), x.sum(1, dtype=complex), np.prod(m, 1), x[0, 0, 0].sum()
np.mean(x, -1), x.mean(), np.var(x, 1), np.std(m), x.std(axis=(0, 1), ddof=1), np.average(m, 0, weights=[1, 2, 3, 4])
np.cumsum(x, 1), m.cumsum(), np.cumprod(v), np.cumulative_sum(m, axis=0, include_initial=True), np.cumulative_prod(v)
np.any(x, 1), np.all(x), np.count_nonzero(x, axis=0), np.diff(x, 2, 1), np.diff(m, prepend=m[:, :1], append=v[0])
np.nansum(x, 0), np.nansum(m, where=v != 0), np.nanmean(x, (1, 2)), np.nanvar(x, 1)
np.nanstd(x, ddof=1), np.nanprod(m, 0), np.nancumsum(m), np.nancumprod(v)
np.sort(x, 1), np.argsort(x, kind="stable"), np.sort(m, None)
np.unique(x), *np.unique_all(m), np.sort(np.unique_values(v))
*np.unique(m, True, True, True), *np.unique_counts(v), *np.unique_inverse(v)
*np.nonzero(x), *np.where(m), np.argwhere(m), np.flatnonzero(x), np.where(v, x, m)
np.reshape(x, (5, -1)), x.reshape(2, 30, order="F"), x.ravel()
np.ravel(m.T), x.flatten(), x.T, x.mT, np.matrix_transpose(m)
np.transpose(x, (1, 2, 0)), x.transpose(2, 0, 1), np.moveaxis(x, (0, 1), (2, 0)), np.swapaxes(x, 0, -1), np.copy(m)
np.expand_dims(m, (0, -1)), np.squeeze(x[:1, :, :1]), np.atleast_1d(v[0]), np.atleast_2d(v), np.broadcast_to(v, (2, 5))
np.concatenate([m, x[0], [np.arange(5)]]), np.concatenate([m, v], None), np.stack([v, v], -1), np.append(m, v)
np.vstack([m, v]), np.hstack([v, v]), np.column_stack([v, m.T])
*np.split(x, 2, 1), *np.split(v, [1, 3]), *np.unstack(m)
np.flip(x), np.flip(m, 1), np.roll(x, 7), np.roll(x, (1, -2), (0, 2)), np.tile(m, (2, 1, 3)), *np.broadcast_arrays(v, m)
np.repeat(m, 2), m.repeat([1, 0, 3, 2], axis=0), np.repeat(v, repeats=(v != 0) + 1), *np.meshgrid(v, m[:, 0], v[:2])
np.take(x, [[1, -1]], 2), m.take(7), np.take_along_axis(x, np.argsort(m, 0)[None], 1), np.tril(x, -1), np.triu(v)
np.diag(v, -1), np.diag(m, 1), np.diagonal(x, 1, 2, 0), np.trace(x), np.real(x), np.imag(x), x.conj()
np.pad(m, 2), np.pad(x, ((1, 0), (2, 1), (0, 3)), constant_values=(1, 0)), np.pad(m, (1, 6), "edge")
np.pad(m, 7, "reflect"), np.pad(m, ((5, 1), (0, 6)), "symmetric"), np.pad(v, 6, mode="wrap")
np.lib.stride_tricks.sliding_window_view(x, (2, 3), (0, -1))
np.dot(m, v), np.dot(m.T, x), np.dot(v[0], m), np.inner(x, m), np.outer(v, m), np.vdot(m, m), np.vecdot(x, v), x @ v
np.tensordot(x, m), np.tensordot(x, m, ([2], [1])), np.einsum("ijk,jk->ki", x, m), np.einsum("...k,jk,k,jl", x, m, v, m)
np.zeros_like(x), np.ones_like(m, float), np.full_like(v, 3)
np.empty_like(m)[:0], np.astype(x, complex), x.astype(bool)
np.linalg.norm(x), np.linalg.norm(m, 1), np.linalg.norm(x, np.inf, (2, 0), True)
np.linalg.norm(x, 3, 1), np.linalg.vector_norm(x, axis=(0, 1))
np.fft.fft(x), np.fft.ifft(m, 7, 0, "ortho"), np.fft.fft2(x)
np.fft.ifft2(x, (3, 6)), np.fft.fftn(x, axes=(2, 0)), np.fft.ifftn(m)
np.fft.irfft(x), np.fft.irfft2(x, (4, 9)), np.fft.irfftn(x)
np.fft.hfft(m, 9), np.fft.fftshift(x), np.fft.ifftshift(x, axes=2)
np.nan_to_num(x), np.nan_to_num(m, nan=2.0), np.isclose(x, m)
np.isclose(m, m, equal_nan=True), np.angle(x), np.angle(m, deg=True)
np.sum(x, 1, where=m != 0, initial=2), np.prod(m, 0, where=v != 0), np.mean(x, 2, where=np.arange(5) > 1)
np.any(x, 0, where=m != 0), x.all(where=v != 0), np.sum(x, 0, None, None, True), x.var(1, None, None, 1)
np.flip(m=m), np.tile(A=v, reps=2), np.fft.fft(a=v), np.zeros_like(m, order="K"), np.take(v, 1, mode="raise")
np.einsum("ijk->kij", x), np.einsum("...ji", x), np.einsum("iji->ji", x[:, :, :3]), np.einsum("ii", m[:, :4])
"""
REAL_TYPES = """
np.max(x, 1, initial=1), np.min(m, 0, where=v != 0, initial=1), np.max(x[:0], 0, initial=1), m.max(0, None, True)
np.max(x), np.amax(x, 1), x.min((0, 2), keepdims=True), np.min(m), np.argmin(v)
np.amin(m, 0), np.argmax(x), x.argmin(1), *np.unravel_index(x.argmax(), x.shape)
np.nanmax(x, 0), np.nanmin(x), np.nanargmax(x, 2), np.nanargmin(m)
np.clip(x, m, v), x.clip(max=v), np.searchsorted(np.sort(v), x, "right"), np.round(x), m.round()
np.median(x, 1), np.median(m), np.nanmedian(x, (0, 2), keepdims=True), np.nanmedian(x, axis=0)
np.fft.rfft(x), np.fft.rfft2(x), np.fft.rfftn(x, (2, 8), (0, 1)), np.fft.ihfft(m)
"""
REAL_NUMBERS = """
np.quantile(x, 0.3), np.percentile(x + 0.0 * m.astype(float), [16, 84], axis=0)
np.nanpercentile(x, 25, (0, 2), keepdims=True), np.ptp(x, 1)
np.nanquantile(x, [0.1, 0.7], 2, method="lower"), np.quantile(m, 0.5, 0, method="nearest"), np.round(x, 1), np.around(m)
"""
CASES = [
    (line, types)
    for lines, types in [
        (ANY_TYPE, ("bool", "int8", "uint16", "uint64", "float32", "float64", "complex128")),
        (REAL_TYPES, ("bool", "int8", "uint16", "uint64", "float32", "float64")),
        (REAL_NUMBERS, ("uint16", "uint64", "float32", "float64")),
    ]
    for line in lines.strip().splitlines()
]


def arrays_of(dtype):
    x, m, v = sample((3, 4, 5), dtype), sample((4, 5), dtype, 1), sample(5, dtype, 2)
    if dtype == "float64":
        x[1, 2, 3] = x[:, 0, 0] = m[1, 1] = np.nan
    return x, m, v


@pytest.mark.parametrize(("line", "types"), CASES, ids=[line[:30] for line, _ in CASES])
def test_values_and_types(remote, line, types):
    for dtype in types:
        check(remote, eval(f"lambda x, m, v: [{line}]"), *arrays_of(dtype), label=dtype)


@pytest.mark.parametrize(
    "line",
    [line for line, _ in CASES if "unique" not in line and "repeats" not in line and "nonzero(x)" not in line],
    ids=lambda line: line[:30],
)
def test_placeholders_take_the_same_functions(remote, line):
    function, given = eval(f"lambda x, m, v: [{line}]"), arrays_of("float64")
    assert_same(remote.fuse(function)(*given), locally(function, *given))


def test_functions_that_answer_at_once(remote):
    def answers(x):
        shapes = np.shape(x), np.ndim(x), np.size(x), np.size(x, 1), x.size, x.nbytes, len(x)
        types = np.result_type(x, np.int8), np.can_cast(x, "f2"), np.iscomplexobj(x), np.isrealobj(x)
        read = np.allclose(x, x + 1e-9), np.array_equal(x, x.T), 4 in x, x.item(5), x.tolist(), [7, 8][x.argmin()]
        equal = [np.array_equal(x * np.nan, x * np.nan, equal_nan) for equal_nan in (False, True)]
        return shapes, types, read, equal, float(x[0, 1]), f"{x.mean():.2f}", round(x[1, 1])

    x = np.arange(6.0).reshape(2, 3)
    assert answers(remote.put(x)) == answers(x)


def test_creation_with_like_and_writes_in_place(remote):
    def made(x):
        np.put_along_axis(x, np.argmax(x, 1)[:, None], -1, 1)
        x[0].sort()
        x[1].fill(2)
        ranges = np.arange(1, 9, 3, like=x), np.arange(0.5, -2, -0.7, like=x), np.linspace(x[0], 4, 3)
        return (
            x,
            *ranges,
            np.eye(2, 3, 1, like=x),
            np.zeros((2, 1), "u2", like=x),
            np.full(2, 7, like=x),
            np.ones(1, like=x),
        )

    check(remote, made, sample((3, 4), float))


@pytest.mark.parametrize(
    "statement",
    [
        "np.sum(half, 0, out=x[0])",
        "np.cumsum(x, 0, None, x)",
        "np.clip(x[0], 0, 1, x)",
        "np.einsum('ij->ji', x)[0] = 0",
        "np.nan_to_num(x, copy=False)",
        "np.put_along_axis(x, np.array([5, 0]), 9, None)",
        "large[:] = [2**63 + 1, 5]",
        "large[0] = 2**63 + 1",
        "x[:, 1] = half[:, 0]",
        "x[None, ::-1, -1] = x[:, 0].copy()[None]",
        "x[: large[1]] = 3",
        "half[...] = np.where(x > 0, half, 70_000)",
    ],
)
def test_writes(remote, statement):
    def written(x, half, large):
        exec(statement, {"np": np, "x": x, "half": half, "large": large})
        return x, half, large

    check(remote, written, np.array([[1, -2, np.inf], [4, 5, 6]]), np.full((2, 3), 6e4, "f2"), np.uint64([0, 1]))


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("np.sum(x, 0, out=x)", "out has shape"),
        ("np.clip(x, 0, 1, out=i)", "cannot be written"),
        ("np.concatenate([x, x], dtype=int)", "cannot be joined"),
        ("np.max(x, where=x > 0)", "needs initial"),
        ("np.sum(x, where=i)", "expected bools"),
        ("np.add(x, x, out=x, where=i)", "expected bools"),
        ("np.add(x, x, dtype=int)", "Cannot cast"),
        ("np.add(x, i, casting='no')", "Cannot cast"),
        ("np.searchsorted(x, x)", "expected a vector"),
        ("np.split(x, 0)", "equal parts"),
        ("np.unravel_index(i, (2, 0))", "no positions"),
        ("np.einsum('ii->i', x[:2])", "einsum"),
    ],
)
def test_what_numpy_refuses_is_refused(remote, expression, words):
    arrays = {"x": np.eye(3), "i": np.eye(3, dtype=int)}
    with pytest.raises((TypeError, ValueError, ZeroDivisionError)):
        eval(expression, {"np": np, **arrays})
    with pytest.raises((TypeError, InvalidArgument), match=words):
        eval(expression, {"np": np, **remote.put(arrays)})


def test_an_integer_mean_wraps_round_before_it_divides(remote):
    def means(x):
        return np.mean(x, dtype="u1"), x.mean(1, "i1", keepdims=True), np.mean(x, 1, "u1", where=x > 3), x.mean(0, int)

    check(remote, means, np.uint8([[200, 100, 3], [5, 8, 255]]))
    with pytest.raises(TypeError, match="expected a floating type"):
        remote.put(scipy.sparse.eye_array(2, format="csr")).mean(dtype=int)


def test_a_mask_is_refused_as_indices_along_an_axis(remote):
    x = remote.put(np.arange(3.0))
    with pytest.raises(IndexError, match="expected integers"):
        np.take_along_axis(x, x > 0, 0)
    with pytest.raises(IndexError, match="expected integers"):
        np.put_along_axis(x, x > 0, 1, 0)


def test_every_function_of_ours_that_numpy_has_is_tried():
    files = Path(__file__).parent.glob("test_*.py")
    source = "".join(file.read_text() for file in files).replace("la.", "np.linalg.")
    functions = {
        name: eval(f"getattr({'.'.join(['np', name]).rpartition('.')[0]}, {name.rpartition('.')[2]!r}, None)")
        for name in (*ours.FUNCTIONS, *lib.MODULES)
    }
    dispatched = {
        name
        for name, each in functions.items()
        if isinstance(each, type(np.sum)) and each.__name__ == name.rpartition(".")[2]
    }
    assert not {name for name in dispatched if f"np.{name}(" not in source}


def test_refusals_name_the_function_and_the_way_out(remote):
    x = remote.put(np.eye(3))
    for call, words in [
        (lambda: np.packbits(x > 0), "numpy.packbits"),
        (lambda: np.partition(x, 0, order="a"), "numpy.partition .*order"),
        (lambda: np.pad(x, 1, print), "numpy.pad with a function"),
    ]:
        with pytest.raises(TypeError, match=f"{words}.*remote.get"):
            call()
    with pytest.raises(InvalidArgument, match="axis 2 is out of bounds"):
        x.sum(2)
    with pytest.raises(InvalidArgument, match="no slice is all NaN"):
        np.nanargmax(x * np.nan).item()


@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3), (2000,), (40, 3, 50)], ids=str)
def test_printing_is_numpys_and_downloads_only_what_it_shows(remote, shape):
    x = np.asarray(100 * sample(shape, np.float32))
    moved = remote.put(x) + 0
    before = remote.stats().bytes_received
    assert str(moved) == str(x + 0)
    assert remote.stats().bytes_received - before < 800
    assert repr(moved).startswith(
        "Array(" + np.array2string(np.asarray(x), separator=", ", prefix="Array(", suffix=")")
    )
