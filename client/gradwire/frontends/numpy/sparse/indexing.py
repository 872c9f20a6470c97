"""Parts of a sparse Array. Each is a product with a matrix of ones, so it costs what the chosen entries do."""

from typing import Any, NamedTuple

import numpy as np

from gradwire.frontends.numpy import matrices
from gradwire.frontends.numpy.core import classes, sparse_forms
from gradwire.frontends.numpy.core.primitives import apply, arange, as_result, cast, flattened, lift, make, reshaped
from gradwire.frontends.numpy.core.sparse_forms import OTHER_FORMATS, Order
from gradwire.frontends.numpy.sparse import entries, storage
from gradwire.frontends.numpy.standard import creation, searching, subscripts
from gradwire.graph.indexing import BadIndex
from gradwire.graph.symbolic import Symbolic
from gradwire_protos.ir import dtypes


class Selection(NamedTuple):
    """The positions that a key names. They are not negative."""

    rows: Symbolic
    columns: Symbolic
    # Whether each row goes with each column. Otherwise the two broadcast together.
    is_block: bool


def _positions(x: Symbolic, item: Any, length: int) -> Symbolic:
    if isinstance(item, slice):
        return creation.arange(*item.indices(length), device=creation.device_of(x))
    index = subscripts.as_index_array(item)
    if index.ndim > 2 or (index.dtype == np.bool_ and index.shape != (length,)):
        raise BadIndex(f"an index of a sparse array is an integer, a slice, integers, or a mask of length {length}")
    listed = subscripts.positions_of(x, index)[0] if index.dtype == np.bool_ else index
    positions = cast(lift(x._graph, subscripts.checked_positions(x, listed, length)), dtypes.INT64)
    return apply("where", apply("lt", positions, 0), apply("add", positions, length), positions)


def _selector(x: Symbolic, positions: Symbolic, length: int) -> Symbolic:
    """A row with a single one for each position, or a vector for a position without dims."""
    count = len(positions) if positions.ndim else 1
    ones = make(x._graph, "full", shape=(count,), value=1, dtype=x._spec.dtype)
    if not positions.ndim:
        return apply("coo", reshaped(positions, (1, 1)), ones, shape=(length,))
    return apply("csr", arange(count + 1, x), positions, ones, shape=(count, length))


def _pairs(x: Symbolic, rows: Symbolic, columns: Symbolic) -> Symbolic:
    shape = np.broadcast_shapes(rows.shape, columns.shape)
    left, right = (
        _selector(x, flattened(apply("expand", each, shape=shape or (1,))), length)
        for each, length in zip((rows, columns), x.shape, strict=True)
    )
    found = apply("sum", apply("mul", apply("sparse.mm", left, entries.multipliable(x)), right), dim=1)
    return as_result(reshaped(cast(found, x._spec.dtype), shape))


def _require_matrix(x: Symbolic) -> None:
    if x.ndim != 2:
        raise BadIndex(f"only a sparse matrix has parts, but this is {x._spec}; toarray() makes it dense")


def nonzero(x: Symbolic) -> tuple[Symbolic, ...]:
    if classes.is_scipy(x) and sparse_forms.format_of(x) in ("coo", "csr"):
        coords, values = storage.coords_of(x, "nonzero()"), storage.data_of(x)
    else:
        # CSC sorts them by rows.
        storage.require_distinct(x)
        coords, values = entries.coords_of(x), entries.values_of(x)
    (kept,) = searching.nonzero(cast(values, dtypes.BOOL))
    return tuple([cast(apply("index", each, kept), storage.index_type(x)) for each in coords])


def _items(x: Symbolic, key: Any) -> tuple[Any, Any]:
    _require_matrix(x)
    if getattr(key, "ndim", None) == 2 and key.dtype == np.bool_:
        if key.shape != x.shape:
            raise BadIndex(f"a mask of shape {key.shape} does not match shape {x.shape}")
        key = (
            nonzero(key)
            if isinstance(key, Symbolic) and key._spec.is_sparse
            else tuple(subscripts.positions_of(x, key))
        )
    items = [slice(None) if item is Ellipsis else item for item in (key if isinstance(key, tuple) else (key,))]
    if len(items) > 2:
        raise BadIndex(f"there are too many indices for shape {x.shape}")
    rows, columns = [*items, slice(None), slice(None)][:2]
    return rows, columns


def select(x: Symbolic, key: Any) -> Selection:
    items = _items(x, key)
    rows, columns = (_positions(x, item, length) for item, length in zip(items, x.shape, strict=True))
    if any(isinstance(item, slice) for item in items):
        if columns.ndim > 1 or (rows.ndim > 1 and rows.shape[1] != 1):
            raise BadIndex("an index of two dims beside a slice would give a sparse array of three")
        return Selection(flattened(rows) if rows.ndim else rows, columns, True)
    if {rows.ndim, columns.ndim} == {0, 1}:
        return Selection(rows, columns, True)
    # What `np.ix_` gives.
    if rows.shape[1:] == (1,) and columns.ndim and columns.shape[:-1] in ((), (1,)):
        return Selection(flattened(rows), flattened(columns), True)
    try:
        np.broadcast_shapes(rows.shape, columns.shape)
    except ValueError:
        raise BadIndex(f"indices of shapes {rows.shape} and {columns.shape} do not broadcast together") from None
    return Selection(rows, columns, False)


def _is_everything(item: Any) -> bool:
    return isinstance(item, slice) and item == slice(None)


def read(x: Symbolic, key: Any) -> Symbolic:
    items = _items(x, key)
    rows, columns, is_block = select(x, items)
    is_matrix, is_coo = classes.is_matrix(x), classes.scipy_class(x) == "coo_array"
    if not is_block:
        found = _pairs(x, rows, columns)
        if not found.ndim:
            return found
        if is_coo:
            is_stored = apply("to_sparse", _pairs(entries.mask_of(x), rows, columns))
            return _as_coo(apply("sparse_mask", found, is_stored), x)
        if classes.is_scipy(x) and (found.ndim == 2 or (is_matrix and sparse_forms.format_of(x) in ("lil", "dok"))):
            matrix = found if found.ndim == 2 else reshaped(found, (1, len(found)))
            return entries.as_kind(matrix, sparse_forms.kind_like(x, sparse_forms.format_of(x)))
        return matrices.as_matrix(found) if is_matrix else found

    def selector(positions: Symbolic, length: int) -> Symbolic:
        return _selector(x, reshaped(positions, (1,)) if is_matrix and not positions.ndim else positions, length)

    found = entries.multipliable(x)
    if not _is_everything(items[0]):
        found = apply("sparse.mm", selector(rows, x.shape[0]), found)
    if not _is_everything(items[1]):
        found = apply("sparse.mm", found, apply("t", selector(columns, x.shape[1])))
    found = cast(found, x._spec.dtype)._copy()
    found._kind = x._kind
    if not classes.is_scipy(x):
        return found
    if is_coo or found.ndim == 1:
        return _as_coo(found, x)
    found._kind = sparse_forms.kind_like(x, sparse_forms.format_of(x), sparse_forms.order_of(x))
    return found


def _as_coo(found: Symbolic, x: Symbolic) -> Symbolic:
    """SciPy's format for a single row or column, and for any part of a `coo_array`."""
    order = sparse_forms.order_of(x)
    is_sorted = found.ndim == 1 and (order is Order.COLUMNS or sparse_forms.format_of(x) in OTHER_FORMATS)
    return entries.as_kind(found, sparse_forms.kind_like(x, "coo", Order.SORTED if is_sorted else order))


def diagonal(x: Symbolic, offset: int) -> Symbolic:
    _require_matrix(x)
    row, column = max(-offset, 0), max(offset, 0)
    count = max(min(x.shape[0] - row, x.shape[1] - column), 0)
    iota = arange(count, x)
    return _pairs(x, apply("add", iota, row), apply("add", iota, column))
