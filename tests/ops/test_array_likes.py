"""The arrays of other libraries: each gives the plain array's result, or says what would be lost."""

import array
import collections

import numpy as np
import pytest
import torch

from gradwire import Coo, InvalidArgument

VALUES = np.array([[10.0, 20], [10, 900], [10, 900]])


def library(name):
    return pytest.importorskip(name, reason=f"needs {name.partition('.')[0]}")


def masked():
    return np.ma.masked_greater(VALUES, 100)


# Each is a way into the product: it gives the sum of an array.
ENTRANCES = {
    "an op": lambda r, x: r.sum(x),
    "a second operand": lambda r, x: r.sum(r.add(np.zeros(()), x)),
    "a pin": lambda r, x: r.pin(x).sum(),
    "a closure": lambda r, x: r.fuse(lambda: r.sum(x))(),
    "beside an Array": lambda r, x: r.add(r.put(np.zeros(())), x).sum(),
    "beside the device": lambda r, x: r.add(r.put(torch.zeros(())), x).sum(),
    "the values of a Coo": lambda r, x: r.sum(Coo([range(len(x))], x)),
    "a cotangent": lambda r, x: r.vjp(r.neg, -VALUES)[1](x)[0].sum() * -1,
}
# These map lists, so only what is one array comes through them whole.
WHOLE_ENTRANCES = {
    "put": lambda r, x: r.put(x).sum(),
    "fuse": lambda r, x: r.fuse(lambda x: x.sum())(x),
    "value_and_grad": lambda r, x: r.value_and_grad(lambda x: x.sum())(x)[0],
    "vjp": lambda r, x: r.vjp(r.sum, x)[0],
}
PLAIN = {
    "JAX": lambda: library("jax.numpy").asarray(VALUES),
    "xarray": lambda: library("xarray").DataArray(VALUES, dims=("t", "x")),
    "dask": lambda: library("dask.array").from_array(VALUES, 2),
    "an astropy quantity without a unit": lambda: library("astropy.units").Quantity(VALUES),
    "np.matrix": lambda: np.matrix(VALUES),
    "memoryview": lambda: memoryview(VALUES),
}
MASKED = {
    "a masked array": masked,
    "a list of them": lambda: list(masked()),
    "a deque of them": lambda: collections.deque(masked()),
    "nested lists with the masked constant": lambda: [list(row) for row in masked()],
    "dask": lambda: library("dask.array").ma.masked_greater(library("dask.array").from_array(VALUES, 2), 100),
    "astropy's Masked": lambda: library("astropy.utils.masked").Masked(VALUES, VALUES > 100),
    "a MaskedColumn": lambda: library("astropy.table").MaskedColumn(VALUES, mask=VALUES > 100),
    "frames of CCDData": lambda: [library("astropy.nddata").CCDData(x, mask=x > 100, unit="") for x in VALUES],
}
WITH_UNITS = {
    "astropy": lambda x, unit: library("astropy.units").Quantity(x, unit),
    "a list of astropy's": lambda x, unit: list(library("astropy.units").Quantity(x, unit)),
    "a Column": lambda x, unit: library("astropy.table").Column(x, unit=unit),
    "pint": lambda x, unit: library("pint").Quantity(x, unit),
    "pint within xarray": lambda x, unit: library("xarray").DataArray(library("pint").Quantity(x, unit)),
}


def entrances(x):
    return (ENTRANCES if isinstance(x, list | collections.deque) else ENTRANCES | WHOLE_ENTRANCES).items()


@pytest.mark.parametrize("name", PLAIN)
@pytest.mark.filterwarnings("error::UserWarning", "ignore::PendingDeprecationWarning")
def test_a_plain_array_of_any_library_is_a_tensor_everywhere(remote, name):
    x = PLAIN[name]()
    assert {way: float(enter(remote, x)) for way, enter in entrances(x)} == dict.fromkeys(dict(entrances(x)), 1850)
    assert remote.value_and_grad(lambda x: np.square(x).sum())(x)[1].tolist() == (2 * VALUES).tolist()


@pytest.mark.parametrize(
    "make",
    [
        lambda: library("jax.numpy").ones(4),
        lambda: library("pandas").Series([1.0] * 4),
        lambda: array.array("d", [1] * 4),
    ],
)
def test_the_pullback_of_any_vector_gives_its_gradient(remote, make):
    spectrum, pullback = remote.vjp(remote.fft.rfft, make())
    assert (spectrum.tolist(), pullback(spectrum)[0].tolist()) == ([4, 0, 0], [4] * 4)


def test_a_table_stays_a_table_unless_it_is_put_or_differentiated(remote):
    table = library("pandas").DataFrame(VALUES, columns=["a", "b"])
    assert remote.fuse(lambda table: remote.sum(table["b"]))(table) == 1820
    assert remote.vjp(remote.sum, table)[1](1.0)[0].tolist() == np.ones((3, 2)).tolist()
    assert remote.get(remote.put(table)).tolist() == VALUES.tolist()


def test_missing_values_of_pandas_and_xarray_count_as_nan(remote):
    series = library("pandas").Series([1, None, 4], dtype="Int64")
    assert remote.nanmedian(series) == 2.5
    assert remote.nanmedian(library("xarray").DataArray(masked()), 0).tolist() == [10, 20]


@pytest.mark.parametrize("name", MASKED)
def test_no_mask_is_lost(remote, name):
    x = MASKED[name]()
    for _, enter in entrances(x):
        with pytest.raises(InvalidArgument, match=r"would lose its mask; pass x\.filled"):
            enter(remote, x)


@pytest.mark.parametrize("name", WITH_UNITS)
def test_no_unit_is_lost(remote, name):
    x = WITH_UNITS[name](VALUES, "km")
    for _, enter in entrances(x):
        with pytest.raises(InvalidArgument, match=r"the unit (km|kilometer) would be lost.*\.value"):
            enter(remote, x)


def test_xarray_and_astropy_can_be_handed_the_median(remote):
    stack = np.random.default_rng(0).normal(size=(9, 4, 5))
    stack[0, 1], stack[3, 2, 2] = np.nan, 50
    cube = library("xarray").DataArray(stack, dims=("t", "y", "x"))
    for dims in ("t", ("y", "x"), None):
        assert cube.reduce(remote.nanmedian, dims).equals(cube.median(dims))
    sigma_clip = library("astropy.stats").sigma_clip
    with pytest.warns(Warning, match="invalid values"):
        for axis in (0, (1, 2), None):
            found, expected = (
                sigma_clip(stack, 2, cenfunc=each, axis=axis) for each in (remote.nanmedian, np.nanmedian)
            )
            assert (found.mask == expected.mask).all() and found.mask[3, 2, 2]


@pytest.mark.parametrize("make", [np.array, torch.tensor])
def test_duplicates_add_up_locally_as_accurately_as_a_dense_sum(make):
    x = Coo(make(np.zeros((1, 1 << 20), int)), make(np.full(1 << 20, 0.1, np.float32)), (1,))
    assert x.to_dense().tolist() == pytest.approx([104857.6], rel=1e-6)


@pytest.mark.parametrize("dtype", ["uint32", "uint64"])
@pytest.mark.parametrize("make", [np.array, lambda x, dtype: torch.tensor(x, dtype=getattr(torch, dtype))])
def test_unsigned_indices_are_indices(remote, make, dtype):
    x = Coo(make([[2, 0]], dtype=dtype), np.array([5.0, 7]))
    assert remote.to_dense(x).tolist() == [7, 0, 5]
    with pytest.raises(InvalidArgument, match="holds 4294967295"):
        remote.to_dense(Coo(make([[2**32 - 1]], dtype=dtype), np.ones(1), (3,)))
