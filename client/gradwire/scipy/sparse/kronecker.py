"""Kronecker products and sums."""

from math import prod
from typing import Any, NamedTuple

import numpy as np

from gradwire.frontends.numpy import matrices, ufuncs
from gradwire.frontends.numpy.core.primitives import apply, cast, flattened, graph_of, lift, make, read_type, reshaped
from gradwire.frontends.numpy.core.sparse_forms import Order, format_of, order_of
from gradwire.frontends.numpy.sparse import counts, entries, formats
from gradwire.graph.refs import Graph
from gradwire.graph.symbolic import NotLocal, Symbolic
from gradwire.scipy.sparse.arguments import falls_back, family_of, kind_for
from gradwire.scipy.sparse.blocks import as_matrix, with_all_entries
from gradwire.scipy.sparse.constructors import issparse
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes


class _Factor(NamedTuple):
    matrix: Symbolic
    # Set where it stores zeros that SciPy would have dropped by now, which spares a traced function a count.
    has_spare_zeros: bool = False

    def mask(self, data: Symbolic) -> Symbolic:
        is_nonzero = cast(data, dtypes.BOOL)
        return is_nonzero if self.has_spare_zeros else apply("logical_or", is_nonzero, True)


def _factor(graph: Graph, x: Any, family: str) -> _Factor:
    given = as_matrix(graph, x, family)
    if counts.is_known((listed := formats.in_format(given, "coo", False))._ref()):
        return _Factor(listed)
    if not issparse(x):
        return _Factor(with_all_entries(reshaped(matrices.plain(lift(graph, x)), given.shape)), True)
    if format_of(given) == "dia" and counts.is_known(given._ref()):
        return _Factor(entries.as_kind(given, kind_for("coo", family, Order.SORTED)), True)
    counts.counted(listed._ref())
    return _Factor(listed)


def _pairs(ufunc: np.ufunc, left: Symbolic, right: Symbolic) -> Symbolic:
    return flattened(ufuncs.call(ufunc, reshaped(left, (len(left), 1)), right))


@falls_back
def kron(A: Any, B: Any, format: str | None = None) -> Any:
    graph, family = graph_of((A, B)), family_of("kron", (A, B))
    if family == "array" and any(np.ndim(x) != 2 for x in (A, B)):
        raise NotLocal(f"kron runs on the server for matrices, but the shapes are {np.shape(A)} and {np.shape(B)}")
    left, right = _factor(graph, A, family), _factor(graph, B, family)
    sizes = [len(formats.listed(each.matrix)[1]) for each in (left, right)]
    # SciPy gives BSR if B is half full, and then stores all of it.
    is_blocked = format is None and 0 not in sizes and 2 * sizes[1] >= prod(right.matrix.shape)
    if is_blocked:
        if getattr(A, "format", None) == "csr" and order_of(left.matrix) is not Order.SORTED:
            raise NotLocal("kron: SciPy's BSR result would be unsorted; call A.sum_duplicates() first, or pass format")
        right = _Factor(with_all_entries(apply("to_dense", right.matrix)))
    a, b = left.matrix, right.matrix
    (outer, outer_data, is_outer_exact), (inner, inner_data, is_inner_exact) = formats.listed(a), formats.listed(b)
    coords = [_pairs(np.add, apply("mul", outer[dim], b.shape[dim]), inner[dim]) for dim in range(2)]
    shape = (a.shape[0] * b.shape[0], a.shape[1] * b.shape[1])
    order = Order.LISTED if Order.LISTED in (order_of(a), order_of(b)) else Order.UNSORTED
    kind = kind_for("coo", family, order, family == "array" and a._kind.wide_index)
    data = _pairs(np.multiply, outer_data, inner_data)
    # SciPy's empty product is of floats.
    data = data if len(data) else cast(data, dtypes.FLOAT64)
    made = formats.from_listed(coords, data, shape, kind, is_outer_exact and is_inner_exact)
    counts.note_count(made, a._ref().count_distinct() * b._ref().count_distinct())
    if left.has_spare_zeros or right.has_spare_zeros:
        mask = _pairs(np.logical_and, left.mask(outer_data), right.mask(inner_data))
        made = entries.as_kind(entries.within(entries.multipliable(made), entries.assembled(coords, mask, shape)), kind)
    return entries.as_kind(made, kind_for("bsr", family)) if is_blocked else formats.in_format(made, format)


@falls_back
def kronsum(A: Any, B: Any, format: str | None = None) -> Any:
    graph, family = graph_of((A, B)), family_of("kron", (A, B))
    A, B = (x if issparse(x) or isinstance(x, Symbolic) else np.atleast_2d(x) for x in (A, B))
    if any(x.ndim != 2 or x.shape[0] != x.shape[1] for x in (A, B)):
        raise InvalidArgument(f"kronsum takes square matrices, but the shapes are {A.shape} and {B.shape}")
    dtype = np.result_type(A.dtype, B.dtype)
    same_a, same_b = (_identity(graph, x.shape[0], dtype, family) for x in (A, B))
    return formats.in_format(kron(same_b, A, "coo") + kron(B, same_a, "coo"), format)


def _identity(graph: Graph, size: int, dtype: Any, family: str) -> Symbolic:
    iota, ones = make(graph, "arange", count=size), make(graph, "full", shape=(size,), value=1, dtype=read_type(dtype))
    made = counts.note_count(entries.assembled((iota, iota), ones, (size, size)), size)
    made._kind = kind_for("coo", family, Order.SORTED)
    return made
