"""Every ufunc that runs on the server, in every type, against NumPy."""

import itertools
import operator

import numpy as np
import pytest
import scipy.special

from gradwire import InvalidArgument
from gradwire.frontends.numpy import ufuncs
from tests.arrays.compare import assert_same, check, locally, sample

TYPES = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 float32 float64 complex64 complex128".split()  # noqa: SIM905
KNOWN = {each.__name__: each for each in vars(np).values() if isinstance(each, np.ufunc) and ufuncs.is_known(each)}
ORDERING = ("less", "less_equal", "greater", "greater_equal", "maximum", "minimum", "fmax", "fmin")


def operands(name, dtype):
    x, y = sample(12, dtype), sample(12, dtype, 1)
    if x.dtype.kind in "iu" and name in ("power", "float_power", "left_shift", "right_shift"):
        y = (np.arange(12) * (1 if "power" in name else 6)).astype(dtype)
    if x.dtype.kind in "iu" and name == "reciprocal":
        x[x == 0] = 1
    if x.dtype.kind == "f" and name != "matmul":
        x[:4], y[2:6] = [np.nan, np.inf, -0.0, 2], [0, 2, -np.inf, np.nan]
    return x, y


@pytest.mark.parametrize("name", KNOWN)
def test_values_and_types(remote, name):
    ufunc, found, expected = KNOWN[name], {}, {}
    for dtype in TYPES:
        given = operands(name, dtype)[: ufunc.nin]
        if name in ORDERING and given[0].dtype.kind == "c":
            with pytest.raises(InvalidArgument, match="no order"):
                ufunc(*remote.put(given))
            continue
        try:
            expected[dtype] = locally(ufunc, *given)
        except TypeError:
            with pytest.raises(TypeError):
                ufunc(*remote.put(given))
        else:
            found[dtype] = ufunc(*remote.put(given))
    assert found
    for dtype, result in remote.get(found).items():
        assert_same(result, expected[dtype], dtype)


def test_promotion(remote):
    arrays = [np.arange(1, 4).astype(dtype) for dtype in TYPES]
    others = [*arrays, *(x[1] for x in arrays), *(np.array(x[1]) for x in arrays[::3]), True, 2, 0.5, 1j, [1, 2, 3]]

    def everything(*given):
        pairs = itertools.product(given, others)
        return [result for x, y in pairs for result in (x + y, y * x, x / y, x == y, np.where(x != 2, x, y))]

    check(remote, everything, *arrays)


def test_python_integers_out_of_range(remote):
    small, large = np.uint8([0, 200]), np.uint64([1, 2**64 - 1])
    check(
        remote,
        lambda x, y: (x < 300, x == -56, y - 2**63, y > 2**63, y > -1, y == 2**64, np.clip(x, -5, 300)),
        small,
        large,
    )
    with pytest.raises(OverflowError, match="300"):
        remote.put(small) + 300


@pytest.mark.parametrize("name", "add sub mul truediv floordiv mod pow and xor or lshift rshift matmul".split())  # noqa: SIM905
def test_operators(remote, name):
    def forms(x, y):
        alias, plain = x[:], getattr(operator, f"__{name}__")
        results = [plain(x, y), plain(np.ones((2, 2), y.dtype), y)]
        assert getattr(operator, f"__i{name}__")(x, y) is x
        return [*results, alias]

    x = np.array([[5, 6], [7, 8]], float if name == "truediv" else np.int16)
    check(remote, forms, x, np.int8([[1, 2], [3, 1]]))


def test_methods_and_options(remote):
    def forms(x, i):
        out, masked, counts = np.zeros_like(x), np.ones_like(x), np.zeros_like(x[0])
        assert np.multiply(x, 2, out=out) is out
        np.sqrt(x, out=masked, where=x > 0)
        np.add.at(counts, i, 1.5)
        folds = [np.add.reduce(x), np.maximum.reduce(x, axis=1, keepdims=True), np.multiply.accumulate(x)]
        return [out, masked, counts, *folds, np.subtract.outer(i, x), np.add(i, i, dtype="f4"), *divmod(x, 0.3)]

    check(remote, forms, sample((3, 4), float), np.array([1, 1, 3]))


def test_dtype_is_that_of_the_result_and_not_of_the_operands(remote):
    def forms(x, z):
        tests = np.less(x, x[0], dtype=bool), np.isnan(x / (x > 0) * 0, dtype=bool)
        return *tests, np.abs(z, dtype=float), np.add(9 * x, 1, dtype=int, casting="unsafe"), *divmod(2, x)

    check(remote, forms, sample((3, 4), float), sample(3, complex))


def test_a_scalar_is_immutable_and_an_array_without_dims_is_not(remote):
    def program(x, zero):
        total = same = x.sum()
        first, alias = x[0], zero
        total += 1
        first *= 2
        zero += 1
        return total, same, first, x, alias

    check(remote, program, np.arange(1.0, 4), np.array(0.0))


def test_refusals(remote):
    x, local = remote.put(np.arange(3)), np.zeros(3)
    with pytest.raises(TypeError, match="float64 cannot be written to an array of int64"):
        x += 0.5
    with pytest.raises(TypeError, match="local array"):
        local += x
    assert not local.any()
    with pytest.raises(TypeError, match="cannot add floats"):
        np.add.at(x, [0, 0], 0.5)
    for call, name in [
        (lambda: np.gcd(x, x), "numpy.gcd"),
        (lambda: scipy.special.j0(x), "j0"),
        (lambda: np.add.reduceat(x, [0]), "reduceat"),
    ]:
        with pytest.raises(TypeError, match=f"{name} does not run on the server; remote.get"):
            call()
