"""A matrix from its arrays. It shares `data`, as in SciPy, and is differentiable in that."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gradwire.frontends.numpy.core import sparse_forms
from gradwire.frontends.numpy.core.primitives import apply, arange, cast, lift
from gradwire.frontends.numpy.core.sparse_forms import Order
from gradwire.frontends.numpy.sparse import counts, entries, held_indices, parts, storage
from gradwire.frontends.numpy.standard import statistical
from gradwire.graph.symbolic import Symbolic
from gradwire.runtime import transfers
from gradwire.scipy.sparse import index_arrays
from gradwire.scipy.sparse.arguments import has_wide_index, kind_for
from gradwire.transforms import eager
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.indices import csr_spec
from gradwire_protos.ir.spec import Shape

_INDEX_IN_USE = (
    "a sparse matrix was built from this index array, and at home a write would change it too; "
    "pass copy=True to the constructor, or write to a copy"
)


def _length_for(index: Any) -> int:
    if not len(index):
        raise InvalidArgument("a shape cannot be inferred from empty index arrays; pass shape")
    if not isinstance(index, Symbolic):
        return int(index.max()) + 1
    return int(eager.computed(index, lambda x: transfers.get(statistical.max(x)))) + 1


def _with_same_index(arrays: Sequence[Any], roles: Sequence[Any], shape: Shape | None, format: str) -> Symbolic | None:
    """The matrix whose own index arrays these are, if there is one. Its pattern is known already."""
    sources = [storage.source_of(x) for x in arrays]
    first = sources[0]
    if not first or any(
        not x or (x.role, x.value) != (role, first.value) for x, role in zip(sources, roles, strict=True)
    ):
        return None
    return first.matrix if (first.matrix.shape, sparse_forms.format_of(first.matrix)) == (shape, format) else None


def _renamed(x: Symbolic, family: str) -> Symbolic:
    x._kind = kind_for(
        sparse_forms.format_of(x), family, sparse_forms.note_of(x), x._kind.wide_index and family == "array"
    )
    return x


def guard_index_arrays(matrix: Symbolic, arrays: Sequence[Any]) -> None:
    """For index arrays that SciPy would not copy: sorting the matrix rewrites them, and other writes are refused."""
    for at, x in enumerate(arrays):
        if not (isinstance(x, Symbolic | np.ndarray) and x.dtype == storage.index_type(matrix).storage):
            continue
        if sparse_forms.format_of(matrix) != "coo":
            held_indices.note(matrix, ("indices", "indptr")[at], x)
        if isinstance(x, Symbolic) and x._graph is matrix._graph and not x._cell.refusal:
            matrix._cell.witnesses += (x._copy()._cell,)
            x._cell.may_alias(matrix._cell.witnesses[-1], _INDEX_IN_USE)


def from_triplets(data: Symbolic, given: Sequence[Any], shape: Shape | None, family: str) -> Symbolic:
    """COO, with the entries as they are listed."""
    if (source := _with_same_index(given, range(len(given)), shape, "coo")) is not None:
        return _renamed(storage.with_data(source, data), family)
    graph = data._graph
    coords = [index_arrays.outermost(graph, x) for x in given]
    shape = tuple(map(_length_for, coords)) if shape is None else shape
    if len(coords) != len(shape) or any(x.shape != data.shape for x in coords):
        found = ", ".join(str(x.shape) for x in coords)
        raise InvalidArgument(f"data of shape {data.shape} and coords of shapes {found} make no array of shape {shape}")
    is_wide = has_wide_index(family, [x.dtype for x in coords])
    if any(isinstance(x, Symbolic) for x in coords):
        stacked = index_arrays.stacked(graph, coords, shape)
        made = apply("coo", stacked.index, data, shape=shape)
        made._kind = kind_for("coo", family, Order.UNSORTED if stacked.count == len(data) else Order.LISTED, is_wide)
        made = made if stacked.count is None else counts.note_count(made, stacked.count)
        return parts.attach(made, data, stacked.index)
    pattern, (operand,) = index_arrays.pinned(graph.runtime, coords, shape, is_compressed=False)
    made = apply("coo", index := lift(graph, operand), data, shape=shape)
    made._kind, value = kind_for("coo", family, "", is_wide), made._ref().value
    value.pattern = value.counted = pattern
    return parts.attach(made, data, index)


def _coords(indptr: Symbolic, indices: Symbolic) -> tuple[Symbolic, Symbolic]:
    iota = arange(len(indices), indices)
    return apply("sub", apply("searchsorted", indptr, iota, right=True), 1), indices


def _is_sorted(indptr: Symbolic, indices: Symbolic, shape: Shape) -> bool:
    """The client remembers the answer for the same arrays, so a loop pays for one round trip."""
    keys = entries.flat_positions(_coords(indptr, indices), shape)
    return bool(transfers.get(apply("all", apply("gt", keys._index((slice(1, None),)), keys._index((slice(-1),))))))


def from_compressed(
    data: Symbolic, indices: Any, indptr: Any, shape: Shape | None, format: str, family: str
) -> Symbolic:
    if (source := _with_same_index((indices, indptr), ("indices", "indptr"), shape, format)) is not None:
        return _renamed(storage.with_data(source, data), family)
    graph, step = data._graph, 1 if format == "csr" else -1
    arrays = indptr, indices = [index_arrays.outermost(graph, x) for x in (indptr, indices)]
    lines = (len(indptr) - 1, _length_for(indices)) if shape is None else shape[::step]
    if len(lines) != 2:
        raise InvalidArgument(f"shape is {shape}; on the server, (data, indices, indptr) makes a matrix")
    is_wide = has_wide_index(family, [x.dtype for x in arrays])
    csr_spec(indptr.shape, indices.shape, data._spec, lines)
    count: int | None
    if not any(isinstance(x, Symbolic) for x in arrays):
        pattern, operands = index_arrays.pinned(graph.runtime, arrays, lines, is_compressed=True)
        indptr, indices = (lift(graph, x) for x in operands)
        is_sorted, count = pattern.canonical().first is None, pattern.count_distinct()
    else:
        can_read = index_arrays.can_read(arrays)

        def read() -> tuple[Symbolic, Symbolic, bool]:
            home = graph.runtime if can_read else graph
            crow, col = (_as_integers(lift(home, x)) for x in arrays)
            return crow, col, can_read and _is_sorted(crow, col, lines)

        indptr, indices, is_sorted = eager.outside_traces(read) if can_read else read()
        count = len(data) if is_sorted else None
    made = apply("csr", indptr, indices, data, shape=lines)
    made = made if format == "csr" else apply("t", made)
    order = Order.SORTED if is_sorted else Order.UNSORTED if count == len(data) else Order.LISTED
    made._kind = kind_for(format, family, order, is_wide)
    made = made if count is None else counts.note_count(made, count)
    return parts.attach(made, data, None if is_sorted else entries.stacked(_coords(indptr, indices)[::step]))


def _as_integers(index: Symbolic) -> Symbolic:
    return index if index._spec.dtype in (dtypes.INT32, dtypes.INT64) else cast(index, dtypes.INT64)
