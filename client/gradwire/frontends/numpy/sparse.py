"""Parts of a sparse Array. Each is a product with a matrix of ones, so it costs what the chosen entries do."""

from typing import Any

import numpy as np

from gradwire.frontends.numpy import classes, matrices, subscripts
from gradwire.frontends.numpy.primitives import apply, as_result, cast, lift, make, reshaped
from gradwire.frontends.numpy.standard import creation
from gradwire.graph.indexing import BadIndex
from gradwire.graph.symbolic import NotLocal, Symbolic
from gradwire.local.pattern import Pattern
from gradwire_protos.ir import dtypes


def _positions(x: Symbolic, item: Any, length: int) -> Symbolic:
    if isinstance(item, slice):
        return creation.arange(*item.indices(length), device=creation.device_of(x))
    index = subscripts.as_index_array(item)
    if index.ndim > 1 or (index.dtype == np.bool_ and index.shape != (length,)):
        raise BadIndex(f"an index of a sparse array is an integer, a slice, a vector, or a mask of length {length}")
    listed = subscripts.positions_of(x, index)[0] if index.dtype == np.bool_ else index
    positions = cast(lift(x._graph, subscripts.checked_positions(x, listed, length)), dtypes.INT64)
    return apply("where", apply("lt", positions, 0), apply("add", positions, length), positions)


def _chooser(x: Symbolic, positions: Symbolic, length: int) -> Symbolic:
    """A row with a single one for each position, or a vector for a position without dims."""
    count = len(positions) if positions.ndim else 1
    ones = make(x._graph, "full", shape=(count,), value=1, dtype=x._spec.dtype)
    if not positions.ndim:
        return apply("coo", reshaped(positions, (1, 1)), ones, shape=(length,))
    return apply("csr", make(x._graph, "arange", count=count + 1), positions, ones, shape=(count, length))


def _pairs(x: Symbolic, rows: Symbolic, columns: Symbolic) -> Symbolic:
    shape = np.broadcast_shapes(rows.shape, columns.shape)
    left, right = (
        _chooser(x, apply("expand", each, shape=shape or (1,)), length)
        for each, length in zip((rows, columns), x.shape, strict=True)
    )
    found = apply("sum", apply("mul", apply("sparse.mm", left, x), right), dim=1)
    return as_result(reshaped(cast(found, x._spec.dtype), shape))


def _require_matrix(x: Symbolic) -> None:
    if x.ndim != 2:
        raise BadIndex(f"only a sparse matrix has parts, but this is {x._spec}; toarray() makes it dense")


def read(x: Symbolic, key: Any) -> Symbolic:
    _require_matrix(x)
    items = [slice(None) if item is Ellipsis else item for item in (key if isinstance(key, tuple) else (key,))]
    if len(items) > 2:
        raise BadIndex(f"there are too many indices for shape {x.shape}")
    rows, columns = [*items, slice(None), slice(None)][:2]
    is_matrix, is_coo = classes.is_matrix(x), classes.scipy_class(x) == "coo_array"
    if not isinstance(rows, slice) and not isinstance(columns, slice):
        found = _pairs(x, _positions(x, rows, x.shape[0]), _positions(x, columns, x.shape[1]))
        if not found.ndim:
            return found
        return matrices.as_matrix(found) if is_matrix else _as_coo(found, x) if is_coo else found

    def chooser(item: Any, length: int) -> Symbolic:
        positions = _positions(x, item, length)
        return _chooser(x, reshaped(positions, (1,)) if is_matrix and not positions.ndim else positions, length)

    found = x
    if not (isinstance(rows, slice) and rows == slice(None)):
        found = apply("sparse.mm", chooser(rows, x.shape[0]), found)
    if not (isinstance(columns, slice) and columns == slice(None)):
        found = apply("sparse.mm", found, apply("t", chooser(columns, x.shape[1])))
    found = cast(found, x._spec.dtype)._copy()
    found._kind = x._kind
    return _as_coo(found, x) if is_coo or (found.ndim == 1 and classes.is_scipy(x)) else found


def _as_coo(found: Symbolic, x: Symbolic) -> Symbolic:
    """SciPy's format for a single row or column, and for any part of a `coo_array`."""
    found = apply("to_sparse", found)
    found._kind = x._kind._replace(form=classes.form_like(x, "coo"))
    return found


def diagonal(x: Symbolic, offset: int) -> Symbolic:
    _require_matrix(x)
    row, column = max(-offset, 0), max(offset, 0)
    count = max(min(x.shape[0] - row, x.shape[1] - column), 0)
    turns = make(x._graph, "arange", count=count)
    return _pairs(x, apply("add", turns, row), apply("add", turns, column))


def count_entries(x: Symbolic) -> int:
    """SciPy counts a repeated position twice until one of its functions happens to add the two up."""
    value = x._ref().value
    listed = value.counted
    is_repeated = isinstance(listed, Pattern) and len(listed) > listed.count_distinct()
    if is_repeated and classes.is_scipy(x) and listed.layout is value.spec.layout:  # type: ignore[union-attr]
        raise NotLocal(
            "this matrix was put with duplicate entries, so it has no one count; call sum_duplicates() first"
        )
    return x._ref().count_distinct()
