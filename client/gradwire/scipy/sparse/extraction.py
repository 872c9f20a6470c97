"""Some of the entries of a matrix."""

from typing import Any

from gradwire.frontends.numpy.core.primitives import apply, cast, graph_of
from gradwire.frontends.numpy.core.sparse_forms import Order, kind_like, order_of
from gradwire.frontends.numpy.sparse import entries, formats, storage
from gradwire.frontends.numpy.standard import searching
from gradwire.graph.refs import current_trace
from gradwire.graph.symbolic import Symbolic
from gradwire.graph.watching import current_watcher
from gradwire.scipy.sparse.arguments import falls_back, family_of
from gradwire.scipy.sparse.blocks import as_matrix


def _triangle(given: Any, comparison: str, k: int, format: str | None) -> Symbolic:
    x = formats.in_format(as_matrix(graph_of([given]), given, family_of("triu", [given])), "coo", False)
    order = order_of(x)
    # Listing the entries costs a round trip, so it is done only to keep an order that a sparse mask would lose.
    is_listed = order not in (Order.SORTED, Order.COLUMNS) and format in (None, "coo")
    is_listed = is_listed and not (current_trace.get() or current_watcher.get())
    coords, data, is_exact = formats.listed(x) if is_listed else (entries.coords_of(x), entries.values_of(x), False)
    is_kept, kind = apply(comparison, apply("add", coords[0], k), coords[1]), kind_like(x, "coo", order)
    if is_exact:
        (kept,) = searching.nonzero(is_kept)
        *remaining, data = (apply("index", each, kept) for each in (*coords, data))
        return formats.from_listed(remaining, data, x.shape, kind, True)
    triangle = entries.within(entries.multipliable(x), apply("sparse.with_values", x, is_kept))
    return formats.in_format(entries.as_kind(triangle, kind), format)


@falls_back
def tril(A: Any, k: int = 0, format: str | None = None) -> Any:
    return _triangle(A, "ge", k, format)


@falls_back
def triu(A: Any, k: int = 0, format: str | None = None) -> Any:
    return _triangle(A, "le", k, format)


@falls_back
def find(A: Any) -> tuple[Any, Any, Any]:
    x = apply("sparse.drop_zeros", as_matrix(graph_of([A]), A, "array"))
    rows, columns = (cast(each, storage.index_type(x)) for each in entries.coords_of(x))
    return rows, columns, entries.values_of(x)
