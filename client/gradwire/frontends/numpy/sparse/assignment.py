"""`a[key] = value` and `setdiag`. As in SciPy, CSR and CSC store the zeros that are assigned, and LIL drops them."""

from typing import Any

import numpy as np

from gradwire.frontends.numpy import matrices
from gradwire.frontends.numpy.core import classes, sparse_forms
from gradwire.frontends.numpy.core.primitives import (
    apply,
    arange,
    cast,
    find_graph,
    flattened,
    lift,
    make,
    reshaped,
    type_of,
)
from gradwire.frontends.numpy.core.sparse_forms import OTHER_FORMATS, Order, format_of, order_of
from gradwire.frontends.numpy.sparse import counts, editing, entries, indexing, storage
from gradwire.frontends.numpy.sparse.indexing import Selection
from gradwire.graph.symbolic import NotLocal, Symbolic
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes

# SciPy's `setdiag` inserts new entries if they are fewer than this share, and otherwise builds the matrix anew.
_INSERTED_SHARE = 0.001


def _in_type_of(x: Symbolic, value: Any) -> Symbolic:
    is_local = not (find_graph([value]) or classes.is_scipy(value))
    return cast(lift(x._graph, np.asarray(value, type_of(x)) if is_local else matrices.plain(value)), x._spec.dtype)


def _with_entries(x: Symbolic, rows: Symbolic, columns: Symbolic, values: Symbolic) -> Symbolic:
    """Where a position is named twice, the last value stays."""
    keys, order = apply("sort", entries.flat_positions((rows, columns), x.shape))
    ends = apply("searchsorted", keys, keys, right=True)
    is_last = apply("eq", ends, apply("add", arange(len(keys), x), 1))
    rows, columns, values = (apply("index", each, order) for each in (rows, columns, values))
    values = apply("where", is_last, values, make(x._graph, "full", shape=(), dtype=x._spec.dtype))
    patch = entries.multipliable(entries.assembled((rows, columns), values, x.shape))
    others = entries.without(x, entries.mask_of(patch))
    return entries.joined(others, entries.pruned(patch) if format_of(x) in OTHER_FORMATS else patch)


def _cleared(x: Symbolic, block: Selection) -> Symbolic:
    """With zeros in place of the block's stored values."""
    mask = entries.mask_of(x)
    for positions, shape in ((block.rows, (x.shape[0], 1)), (block.columns, (1, x.shape[1]))):
        none = make(x._graph, "full", shape=(shape[0] * shape[1],), dtype=dtypes.BOOL)
        mask = apply("mul", mask, reshaped(apply("index_put", none, True, positions), shape))
    others = entries.without(x, mask)
    if format_of(x) in OTHER_FORMATS:
        return others
    return entries.joined(others, entries.zeros_at(entries.mask_of(x), x._spec.dtype))


def _with_sparse_block(x: Symbolic, block: Selection, value: Symbolic) -> Symbolic:
    rows, columns = flattened(block.rows), flattened(block.columns)
    if 0 in value.shape:
        return x
    *major, minor = entries.coords_of(value)
    coords, values = [major[0] if major else apply("mul", minor, 0), minor], entries.values_of(value)
    for dim, (own, wanted) in enumerate(zip((1, *value.shape)[-2:], (len(rows), len(columns)), strict=True)):
        if own not in (1, wanted) or value.ndim > 2:
            raise InvalidArgument(f"shape {value.shape} cannot be assigned to shape {(len(rows), len(columns))}")
        if own != wanted:
            coords[dim] = reshaped(arange(wanted, x), (wanted, 1))
            *coords, values = (
                flattened(apply("expand", each, shape=(wanted, len(values)))) for each in (*coords, values)
            )
    return _with_entries(
        _cleared(x, block), apply("index", rows, coords[0]), apply("index", columns, coords[1]), values
    )


def _with_dense(x: Symbolic, selection: Selection, value: Symbolic) -> Symbolic:
    rows, columns, is_block = selection
    if is_block:
        rows, columns = reshaped(rows, (len(flattened(rows)), 1)), flattened(columns)
    shape = np.broadcast_shapes(rows.shape, columns.shape)
    if [length for length in value.shape if length != 1] == [length for length in shape if length != 1]:
        value = reshaped(value, shape)
    return _with_entries(x, *[flattened(apply("expand", each, shape=shape)) for each in (rows, columns, value)])


def _is_in_place(x: Symbolic, new: Symbolic, most_inserted: float) -> bool:
    old = counts.count_of(x)
    added = counts.count_of(new) - old
    return not added or added < most_inserted * max(old, 1)


def _update(x: Symbolic, new: Symbolic, most_inserted: float = np.inf) -> None:
    """CSR and CSC write to the entries that they have, which what shares those sees, and then add any others."""
    format, order = format_of(x), order_of(x)
    is_shared = sparse_forms.sharers_of(x) or storage.held_data(x) is not None
    if format in ("csr", "csc") and is_shared:
        if order is not Order.SORTED:
            raise NotLocal("this matrix is unsorted and shares its entries; call sum_duplicates() before assigning")
        if _is_in_place(x, new, most_inserted):
            x._assign(entries.as_kind(entries.within(new, entries.mask_of(x)), x._kind))
        if _is_in_place(x, new, 0):
            return
    editing.replace(x, new, Order.UNSORTED if format == "coo" and order is not Order.LISTED else order)


def write(x: Symbolic, key: Any, value: Any) -> None:
    if not classes.is_scipy(x):
        raise InvalidArgument("only SciPy's sparse classes take item assignment; add a sparse array to this one")
    if (format := format_of(x)) in ("coo", "dia", "bsr"):
        raise NotLocal(f"a {format.upper()} matrix on the server takes no item assignment; call tocsr() first")
    with x._graph.lock:
        selection, is_zero = indexing.select(x, key), np.isscalar(value) and value == 0
        old, value = entries.multipliable(x), _in_type_of(x, value)
        if not value._spec.is_sparse:
            is_cleared = is_zero and selection.is_block and format in OTHER_FORMATS
            new = _cleared(old, selection) if is_cleared else _with_dense(old, selection, value)
        elif selection.is_block:
            new = _with_sparse_block(old, selection, value)
        else:
            raise NotLocal("a sparse value can be assigned to a block, but not to single positions; use its toarray()")
        _update(x, new)


def setdiag(x: Symbolic, values: Any, k: int) -> None:
    if x.ndim != 2:
        raise InvalidArgument(f"only a matrix has diagonals, but the shape is {x.shape}")
    if (k > 0 and k >= x.shape[1]) or (k < 0 and -k >= x.shape[0]):
        raise InvalidArgument(f"k is {k}, which exceeds shape {x.shape}")
    values, row, column = lift(x._graph, values), max(-k, 0), max(k, 0)
    if values.ndim > 1:
        raise InvalidArgument(f"values has shape {values.shape}; expected a number or a vector")
    if not (count := min(x.shape[0] - row, x.shape[1] - column, *values.shape)):
        return
    widest = np.result_type(type_of(x), type_of(values)) if values.ndim else type_of(x)
    values = values._index((slice(count),)) if values.ndim else apply("expand", values, shape=(count,))
    iota = arange(count, x)

    def in_type(dtype: Any) -> Symbolic:
        old = entries.multipliable(cast(x, dtype))
        return _with_entries(old, apply("add", iota, row), apply("add", iota, column), cast(values, dtype))

    with x._graph.lock:
        new, format = in_type(type_of(x)), format_of(x)
        # Where SciPy builds the matrix anew, it does so in the type that holds the vector too.
        if widest != type_of(x) and format not in OTHER_FORMATS:
            new = new if format != "coo" and _is_in_place(x, new, _INSERTED_SHARE) else in_type(widest)
        _update(x, new, _INSERTED_SHARE)
