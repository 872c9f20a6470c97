"""Reads and compares results of any kind, without the product's own conversions."""

import numpy as np
import scipy.sparse
import torch

from gradwire import Coo, Csr
from tests.ops.operands import is_inexact


def layout_of(x):
    if isinstance(x, Coo | Csr):
        return type(x).__name__
    if scipy.sparse.issparse(x):
        return type(x).__name__
    return "dense" if isinstance(x, np.ndarray) or x.layout == torch.strided else str(x.layout).removeprefix("torch.")


def _tensor(x):
    return x.detach() if isinstance(x, torch.Tensor) else torch.tensor(np.array(x))


def _expand(offsets, plain, shape):
    counts = np.diff(np.asarray(offsets).reshape(-1, shape[-2] + 1))
    lines = np.repeat(np.arange(counts.size), counts.reshape(-1))
    return np.stack([*np.divmod(lines, max(shape[-2], 1))[3 - len(shape) :], np.asarray(plain)])


def entries(x):
    """The indices and values of a sparse result, which must be canonical."""
    layout, shape = layout_of(x), tuple(x.shape)
    x = x.detach() if isinstance(x, torch.Tensor) else x
    is_csc = "csc" in layout
    if layout == "Coo":
        indices, values = np.asarray(x.indices), x.values
    elif layout == "Csr":
        indices, values = _expand(x.crow, x.col, shape), x.values
    elif layout == "sparse_coo":
        assert x.is_coalesced()
        indices, values = x._indices().numpy(), x._values()
    elif isinstance(x, torch.Tensor):
        index = (x.ccol_indices(), x.row_indices()) if is_csc else (x.crow_indices(), x.col_indices())
        indices, values = _expand(*index, shape[::-1] if is_csc else shape), x.values()
    else:
        assert x.has_canonical_format
        is_coo = x.format == "coo"
        indices = np.stack(x.coords) if is_coo else _expand(x.indptr, x.indices, shape[::-1] if is_csc else shape)
        values = x.data
    listed = list(map(tuple, indices.T.tolist()))
    assert listed == sorted(set(listed)), f"the entries are not canonical: {listed}"
    return (indices[::-1] if is_csc else indices).astype(np.int64), _tensor(values)


def densified(x):
    """The dense form, and which elements are stored: None for a dense tensor."""
    if layout_of(x) == "dense":
        return _tensor(x), None
    indices, values = entries(x)
    wide = widest(values).numpy()
    dense, stored = np.zeros(x.shape, wide.dtype), np.zeros(x.shape, bool)
    if len(values):
        dense[tuple(indices)], stored[tuple(indices)] = wide if len(indices) else wide[0], True
    return torch.tensor(dense).to(values.dtype), stored


def widest(x):
    dtype = torch.complex128 if x.is_complex() else torch.float64 if x.is_floating_point() else torch.int64
    return x.detach().to(dtype).resolve_conj().resolve_neg()


def assert_close(found, expected, precision=None):
    """Equal to within a few roundings of `precision`, by default the type of `found`, at the largest value's scale."""
    found = densified(found)[0]
    expected = densified(expected)[0] if hasattr(expected, "shape") and expected.shape else _tensor(expected)
    assert found.shape == expected.shape
    if not is_inexact(found.dtype):
        assert widest(found).tolist() == widest(expected.to(found.dtype)).tolist()
        return
    eps = torch.finfo(precision or found.dtype).eps
    tolerance = {2: 2 * eps, 4: 32 * eps}.get(torch.finfo(precision or found.dtype).bits // 8, 1e-10)
    found, expected = widest(found).numpy(), widest(expected).numpy()
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    is_close = np.isclose(found, expected, rtol=0, atol=tolerance * scale, equal_nan=True)
    assert is_close.all(), f"found\n{found}\nexpected\n{expected}"


def assert_stores(x, stored):
    found = densified(x)[1]
    assert found is not None, "the result is dense"
    assert np.array_equal(found, stored), f"stores\n{found}\nexpected\n{stored}"
