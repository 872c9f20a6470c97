"""NumPy's composed functions on Arrays and placeholders, against NumPy."""

import io
import subprocess
import sys
import warnings

import numpy as np
import pytest
import scipy.sparse
import torch

from gradwire import InvalidArgument
from tests.arrays.compare import assert_same, check, locally, sample

pytestmark = [
    pytest.mark.usefixtures("no_checkpoints"),
    pytest.mark.filterwarnings("ignore:.*(2-dimensional vectors|poorly conditioned)"),
]
# Each is evaluated with `x`, `m` and `v` of shapes (3, 4, 5), (4, 5) and (5,), five indices `i` and a mask `k`.
ANY_TYPE = """
*np.array_split(x, 3, 2), *np.hsplit(x, 2), *np.vsplit(m, [1]), *np.dsplit(x, [2]), *np.atleast_3d(v, m, v[0])
np.dstack([m, m]), np.block([[m, m[:, :1]], [v, 1]]), np.flipud(x), np.fliplr(m), np.rollaxis(x, 0, -1)
np.rot90(m), np.rot90(x, 2), np.rot90(x, -1, (2, 0)), np.resize(m, (3, 9)), np.resize(m[:0], 2), np.diagflat(m[:2], -1)
np.insert(m, 1, v[:4], 1), np.insert(m, [1], m[:, :2], 1), np.insert(v, i, m[0]), np.insert(m, slice(1, 8, 3), 1)
np.delete(m, [1, 1, -3], 0), np.delete(x, slice(None, None, -2), 2), np.delete(m, i[2]), np.delete(v, np.arange(5) > 2)
np.delete(m, -1, 1), np.insert(v, -5, m[0]), np.lexsort(x.reshape(20, 3) != 0), np.take(m, i.flat), v[i.flat]
np.choose(i, [v, 1, m], mode="wrap"), np.choose(i, m, mode="clip"), k.choose(v, m), np.take(m, i * 9, mode="wrap")
np.select([k, m != 0], [v, m], v[0]), np.piecewise(v, [k, i > 2], [1, 0, 1]), m.compress([0, 1], 0)
np.apply_along_axis(np.sort, 0, x), np.apply_along_axis(np.outer, 1, m, v), np.apply_over_axes(np.sum, x, [0, -1])
np.partition(x, 2)[..., 2], np.take_along_axis(m, np.argpartition(m, 1, 0), 0)[1], np.sort_complex(m)
np.lexsort(m), np.lexsort((i, v, k)), np.lexsort(x != 0, 0), np.isin(x, m[::-1] * k, invert=True), np.isin(i, v)
np.kron(m, x), np.kron(v, [[1, 2]]), np.vander(v, 3), np.vander(v, increasing=True), np.polyval(v, m), np.polyval([], v)
np.cov(m), np.cov(m, v, bias=True), np.cov(m, fweights=i * i, aweights=[1, 2, 3, 0.5, 1]), np.cov(v, ddof=7)
np.corrcoef(m, rowvar=False), np.corrcoef(v), np.isreal(m), np.iscomplex(m), np.sinc(v * k)
m.T.flat[-2], m.T.flat[2:9:2], m.flat[i], *v.flat, np.sum(m.flat), m.flat == m[0, 0], v * v.flat, np.kron(v, v.flat)
"""
NUMBERS = """
*np.gradient(x), *np.gradient(m, [0, 1, 3, 7], 0.5, edge_order=2), np.gradient(m, np.cumsum(i * i + 1), axis=1)
np.gradient(m, np.arange(5, like=m), axis=1), np.trapezoid(x, v), np.trapezoid(x, dx=2, axis=0), np.ediff1d(m, v, v[0])
np.cross(x, x[:, ::-1], axis=0), np.cross(v[:3], m[:2], axisb=0, axisc=0), np.cross(m[:, :2], v[:2])
np.interp(i / 2, [-1, 0, 0, 1, 1.25], v, right=7), np.interp(i * 3, [0, 1, 2.5, 3, 7], m[0], period=-4.5)
"""
REAL_NUMBERS = """
np.unwrap(x * 3), np.unwrap(x, period=4, axis=0), np.unwrap(v, 2, period=3), np.interp(x, np.sort(m[0]), i * 1j, left=1)
np.isposinf(x), np.isneginf(m), np.fix(m), np.i0(v % 30), np.heaviside(m * k, 0.5), np.logaddexp2(m, v)
*np.polyfit(i * 2, x[2].T, 1, w=[1, 2, 1, 2, 3], cov=True), *np.polyfit(i, m[0], 2, cov="unscaled")
*np.histogram(m[0], 3, density=True), *np.histogram2d(m[0], i, 2), np.digitize(x, np.sort(m[0]))
np.ravel_multi_index((i, 2), (3, 4), ("wrap", "clip"), "F"), np.ravel_multi_index((i % 4, k), (4, 2))
*np.tril_indices_from(m, 1), *np.triu_indices_from(m), *np.diag_indices_from(m[:, :4]), np.tri(3, 4, 1, like=m)
*np.unravel_index(i + 1, (2, 3), "F"), np.fix([0.5] * 5, v * 1.0), np.interp(m.flat, np.sort(v).flat, v.flat)
np.identity(2, like=m), np.array([1], ndmin=2, like=m), np.fromfunction(np.subtract, (2, 3), like=m)
np.asanyarray(m, like=m), np.ascontiguousarray(m.T, like=m)
"""
# The data decides the shape or the type of these.
COUNTED = """
np.union1d(m, i), *np.intersect1d(x, x[1], return_indices=True), np.setxor1d(x, x[1]), np.real_if_close(m * 1e-20)
*np.unique(x[[0, 1, 0, 2, 1]], True, True, True, 0), np.unique(x[:, :, i], axis=-1), np.unique(m[:0], axis=1)
np.compress(k, m, 1), np.extract(m != 0, m), np.delete(m, i, 1), np.insert(v, k, 0), *np.array_split(v, i)
np.trim_zeros(np.pad(v, 2)), np.trim_zeros(np.pad(m, 2), "b"), np.piecewise(v, [k], [np.multiply, 1], v[0])
"""
GROUPS = [
    (ANY_TYPE, ("bool", "uint64", "float32", "float64", "complex128")),
    (NUMBERS, ("int8", "float32", "float64", "complex128")),
    (REAL_NUMBERS, ("int16", "float64")),
    (COUNTED, ("uint8", "float64", "complex128")),
]
CASES = [(line, types) for lines, types in GROUPS for line in lines.strip().splitlines()]
UNCOUNTED = [line for line, _ in CASES if line not in COUNTED]


def arrays_of(dtype):
    x, m, v = sample((3, 4, 5), dtype), sample((4, 5), dtype, 1), sample(5, dtype, 2)
    if dtype == "float64":
        x[1, 2, 3], m[1, 1], x[0, 1, 1], m[3, 0] = np.nan, np.nan, np.inf, -np.inf
    return x, m, v, np.array([3, 0, -1, 3, 1]), np.array([True, False, True, True, False])


def function_of(line):
    return eval(f"lambda x, m, v, i, k: [{line}]")


@pytest.mark.parametrize(("line", "types"), CASES, ids=[line[:30] for line, _ in CASES])
def test_values_and_types(remote, line, types):
    for dtype in types:
        check(remote, function_of(line), *arrays_of(dtype), label=dtype)


def test_placeholders_take_the_same_functions(remote):
    function, given = function_of(", ".join(UNCOUNTED)), arrays_of("float64")
    assert_same(remote.fuse(function)(*given), locally(function, *given))


def test_only_a_shape_that_depends_on_data_or_a_fits_rank_costs_a_round_trip(remote):
    given = remote.put(arrays_of("float64"))
    for line in UNCOUNTED:
        remote.sync()
        before = remote.stats()
        with np.errstate(all="ignore"):
            function_of(line)(*given)
        after = remote.stats()
        assert after.round_trips - before.round_trips == line.count("polyfit"), line
        assert after.bytes_received == before.bytes_received or "polyfit" in line, line


@pytest.mark.parametrize(
    "expression",
    [
        "np.interp(a * 4 - 1, np.cumsum(b), a * b, left=b[0])",
        "np.interp(a * 9, [0, 1, 1, 2, 3, 5], b, period=5.5)",
        "np.gradient(a, np.cumsum(b), edge_order=2)",
        "np.gradient(a, np.arange(6) + b - B)",
        "np.corrcoef(a, b) + np.cov(a, b * b, aweights=b)",
        "np.polyval(np.polyfit(a, b, 2, w=a + b), a) + np.polyfit(a, b, 1, cov=True)[1].sum()",
        "np.histogram(a, 3, weights=b, density=True)[0] + np.histogram(a, [0, 0.3, 0.6, 1], weights=b)[0]",
        "np.sinc(a - A) + np.i0(a * 40) / np.exp(a * 40) + np.logaddexp2(a, b - B + A) + np.ldexp(*np.frexp(b))",
        "np.insert(np.delete(a, 1), [0, 3], b[:2]) * np.trapezoid(np.unwrap(a * 20), b)",
        "np.piecewise(a - 0.5, [a > 0.5], [np.log, np.square]) + np.kron(b[:2], np.cross(a[:3], b[3:]))",
    ],
)
def test_gradients_against_differences(remote, expression):
    a, b, towards_a, towards_b = np.random.default_rng(0).uniform(0.1, 1, (4, 6))
    b = (b * 16).round() / 16
    names = {"np": np, "A": a, "B": b}

    def loss(a, b):
        found = eval(expression, {**names, "a": a, "b": b})
        return (found * sample(found.shape, float)).sum()

    _, (by_a, by_b) = remote.get(remote.value_and_grad(loss, argnums=(0, 1))(*remote.put((a, b))))
    ahead, behind = (loss(a + step * towards_a, b + step * towards_b) for step in (1e-6, -1e-6))
    assert by_a @ towards_a + by_b @ towards_b == pytest.approx((ahead - behind) / 2e-6, rel=1e-5)


@pytest.mark.parametrize(
    "statement",
    [
        "np.putmask(m.T, x[0] > 0, v[:3]); np.place(x, x > 0, [1, 2]); np.put(v, i, m[0, :2]); m.put(30, 1, 'clip')",
        "np.copyto(m, i, where=k); np.copyto(v, 2); np.fill_diagonal(x[:, :3, :3], [1, 0])",
        "np.fill_diagonal(m.T, v[:3]); np.fill_diagonal(x.reshape(-1, 2), v, wrap=True); np.rot90(m)[0] = 1",
        "m.T.flat[::3] = v[:2]; x[:, ::2].flat[i] = v; v.flat = [1, 0]; m.flat[-1] = 7; x.flat[x.flat > 1] = i",
        "v.partition(range(5)); m.view()[0] = 1; np.resize(x, 4)[0] = 1; x.flat[:2][0] = 1",
    ],
)
def test_writes(remote, statement):
    def written(*arrays):
        exec(statement, {"np": np, **dict(zip("xmvik", arrays, strict=True))})
        return arrays

    check(remote, written, *arrays_of("float32"))


def test_interp_beside_infinities_and_repeated_points(remote):
    random, values = np.random.default_rng(0), [-np.inf, 0, 1, 1, 3.5, np.inf]
    points = np.sort(random.choice(values, (12, 4))), random.choice([*values, np.nan], (12, 4))

    def lines(x, xps, fps):
        return [
            np.interp(x, xps[0, :1], fps[0, :1], 8, 9),
            np.interp(x, [-np.inf, 1e308], [1, 2]),
            *[np.interp(x, *each) for each in zip(xps, fps, strict=True)],
        ]

    check(remote, lines, np.array([*values, np.nan, 0.5, -3, 2, 9, -1e308]), *points)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_floats_are_taken_apart_exactly(remote, dtype):
    def parts(x, exponents):
        return *np.frexp(x), *np.modf(x), np.spacing(x), np.ldexp(x, exponents)

    limits = np.finfo(dtype)
    special = np.array([0, -0.0, 1, 1 - limits.epsneg, -np.inf, limits.max, limits.smallest_subnormal], dtype)
    x = np.concatenate([sample(200, f"u{dtype[1]}").view(dtype), special])
    given = x, np.random.default_rng(0).integers(2 * limits.minexp, 2 * limits.maxexp, len(x))
    for found, expected in zip(remote.get(parts(*remote.put(given))), locally(parts, *given), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


def test_complex_gaps_and_integers_beyond_floats(remote):
    def orders(z, large):
        signed = large.astype("i8")
        return np.argsort(z, kind="stable"), np.lexsort((z,)), np.isin(z, z[:4]), np.isin(large, signed[:2])

    z = np.array([complex(real, imag) for real in (1, np.nan, 0) for imag in (np.nan, 2, 0)])
    check(remote, orders, z, np.uint64([2**62, 2**64 - 1, 2**62 + 1]))


@pytest.mark.parametrize("dtype", ["i1", "u1", "i8", "u8"])
def test_isin_by_a_table(remote, dtype):
    def members(x):
        lists = [-1, 0, 3], [4], np.uint64([1, 2]), [-(2**63)], [2**63 - 1], range(120, 130), x[:20]
        return [np.isin(x, each) for each in lists]

    limits = np.iinfo(dtype)
    check(remote, members, np.append(sample(50, dtype), np.array([limits.min, limits.max], dtype)))


def test_a_fit_warns_of_a_low_rank_and_is_spoilt_by_an_infinity(remote):
    x = remote.put(np.arange(4.0))
    with warnings.catch_warnings(record=True, action="always") as caught:
        for degree in (1, 5, 5, 5, 5):
            np.polyfit(x, x, degree)
    assert [(each.category.__name__, each.filename) for each in caught] == [("RankWarning", __file__)] * 4
    y = sample((4, 3), float)
    for at, gap in enumerate((-np.inf, np.nan)):
        y[0, at] = gap
        assert_same(remote.get(np.polyfit(x, y, 1))[:, : at + 1], np.full((2, at + 1), np.nan))


def test_curvature_at_zero(remote):
    slope = remote.value_and_grad(lambda x: (np.sinc(x) + np.i0(x)).sum())
    _, curvature = remote.value_and_grad(lambda x: slope(x)[1].sum())(remote.put(np.zeros(1)))
    assert curvature.item() == pytest.approx(0.5 - np.pi**2 / 3)


def test_pins_are_operands(remote):
    def results(x, points):
        return np.interp(x, points, points), np.delete(x, points), np.digitize(x, bins=points)

    x, points = np.arange(5.0), np.array([1, 3])
    assert_same(remote.get(results(remote.put(x), remote.pin(points))), results(x, points))


def test_saving_downloads(remote):
    def saved(x):
        files = [io.BytesIO() for _ in range(3)]
        np.save(files[0], x)
        np.savetxt(files[1], x, "%.3f")
        np.savez_compressed(files[2], x[0], total=x.sum(), name="text")
        with np.load(io.BytesIO(files[2].getvalue())) as archive:
            return files[0].getvalue(), files[1].getvalue(), {key: each.tolist() for key, each in archive.items()}

    x = sample((2, 3), "i2")
    assert saved(remote.put(x)) == saved(x)
    with pytest.raises(TypeError, match="placeholder|numpy.save"):
        remote.value_and_grad(saved)(remote.put(x * 1.0))


def test_answers_that_are_read_at_once(remote):
    def answers(x):
        equal = np.array_equiv(x, [x, x]), np.array_equiv(x, x[:2]), np.array_equiv(x, 0)
        return *np.polyfit(x, x**3, 2, full=True), *equal

    assert_same(remote.get(answers(remote.put(np.arange(5.0)))), answers(np.arange(5.0)))


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("np.choose(i, m)", "names one of the choices"),
        ("np.ravel_multi_index((i, i), (4, 4))", "within its dim"),
        ("np.insert(v, i * 2, 0)", "in range"),
        ("np.partition(v, 5)", "kth is within"),
        ("np.cov(m, fweights=i)", "not negative"),
        ("np.gradient(v[:2], edge_order=2)", "fewer than"),
        ("np.block([v, [v]])", "different depths"),
        ("np.copyto(i, v)", "cannot be cast"),
        ("np.putmask(i, k, v)", "cannot be cast"),
        ("np.polyfit(i, v, 4, cov=True)", "more than 5 points"),
        ("np.interp(v, [0, 1], [1, 2], period=0)", "period"),
    ],
)
def test_what_numpy_refuses_is_refused(remote, expression, words):
    with pytest.raises((TypeError, ValueError, IndexError)):
        function_of(expression)(*arrays_of("float32"))
    with pytest.raises((TypeError, InvalidArgument), match=words):
        remote.get(function_of(expression)(*remote.put(arrays_of("float32"))))


def test_our_own_refusals(remote):
    v = remote.put(np.arange(3.0))
    for call, words in [
        (lambda: np.interp(v, v[::-1], v).tolist(), "xp of interp increases"),
        (lambda: np.copyto(np.zeros(3), v), "local array"),
        (lambda: np.kron(remote.put(scipy.sparse.eye_array(2, format="csr")), v), "sparse"),
        (lambda: remote.fuse(np.flipud)(torch.ones(2)), "another library"),
        (lambda: np.apply_along_axis(len, 1, np.resize(v, (1001, 1))), "remote.scan"),
        (lambda: v.view("i8"), "another dtype"),
    ]:
        with pytest.raises((TypeError, InvalidArgument), match=words):
            call()


def test_a_discarded_branch_raises_no_floating_point_error(remote):
    x = remote.put(np.array([0.0, 1, 1, 2]))
    with np.errstate(all="raise"):
        assert np.interp(np.inf, x, x).item() == 2


def test_importing_gradwire_loads_none_of_them():
    script = "import gradwire, sys; sys.exit(any('numpy.lib.' in name and 'gradwire' in name for name in sys.modules))"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
