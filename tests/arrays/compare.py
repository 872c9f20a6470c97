"""Runs one expression on NumPy arrays and on Arrays, and compares values, types and shapes."""

import warnings

import numpy as np

import gradwire


def sample(shape, dtype, seed=0):
    """Integers cover their type's whole range, and have small values too."""
    random, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(random.random(shape) < 0.5)
    if dtype.kind in "iu":
        bounds = np.iinfo(dtype)
        wide = random.integers(bounds.min, bounds.max, shape, dtype, endpoint=True)
        return np.where(random.random(shape) < 0.5, wide, random.integers(0, 5, shape, dtype))
    values = random.normal(size=shape) + (1j * random.normal(size=shape) if dtype.kind == "c" else 0)
    return np.asarray(values, dtype)


def assert_same(found, expected, label=""):
    if isinstance(expected, tuple | list):
        assert len(found) == len(expected), label
        for ours, theirs in zip(found, expected, strict=True):
            assert_same(ours, theirs, label)
        return
    found, expected = np.asarray(found), np.asarray(expected)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape), label
    if expected.dtype.kind in "fc":
        tolerance = max(8 * float(np.finfo(expected.dtype).eps), 1e-12)
        np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance, err_msg=label)
    else:
        np.testing.assert_array_equal(found, expected, err_msg=label)


def locally(function, *arrays):
    with warnings.catch_warnings(action="ignore"):
        return function(*(x.copy() for x in arrays))


def check(remote, function, *arrays, label=""):
    found = function(*remote.put(arrays))
    results = found if isinstance(found, tuple | list) else [found]
    assert all(isinstance(x, gradwire.Array) for x in results), label
    assert_same(remote.get(found), locally(function, *arrays), label)


def assert_identical(remote, function, *arrays):
    """For a function with several results, which must have NumPy's bits."""
    for found, expected in zip(remote.get(function(*remote.put(arrays))), locally(function, *arrays), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)
