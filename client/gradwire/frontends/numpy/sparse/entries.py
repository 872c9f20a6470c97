"""The entries of a sparse value as the server has them: sorted by rows, and without duplicates.

Listing them takes their count, which may cost a round trip. Choosing among them by a sparse mask takes none.
"""

from collections.abc import Sequence
from math import nan

from gradwire.frontends.numpy.core.primitives import apply, arange, cast, make, reshaped
from gradwire.frontends.numpy.sparse import counts
from gradwire.graph.refs import current_trace
from gradwire.graph.symbolic import Symbolic
from gradwire.local.operand import Kind
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.spec import Shape

_NO_COMPLEX_INFINITY = "to pick or replace entries of a complex sparse array, none may be infinite; use real and imag"


def is_differentiated() -> bool:
    trace = current_trace.get()
    return trace is not None and trace.is_differentiated()


def pruned(x: Symbolic) -> Symbolic:
    """Drops stored zeros, for the places where SciPy does. Under a gradient they stay, since they have one."""
    if not x._spec.is_sparse:
        return x
    return counts.unpruned(x) if is_differentiated() else apply("sparse.drop_zeros", x)


def rows_of(index: Symbolic) -> tuple[Symbolic, ...]:
    return tuple([index._index((dim,))._copy() for dim in range(len(index))])


def stacked(coords: Sequence[Symbolic]) -> Symbolic:
    return apply("cat", *[reshaped(cast(each, dtypes.INT64), (1, len(each))) for each in coords])


def coords_of(x: Symbolic) -> tuple[Symbolic, ...]:
    counts.counted(x._ref())
    return rows_of(apply("sparse.indices", x))


def values_of(x: Symbolic) -> Symbolic:
    counts.counted(x._ref())
    return apply("sparse.values", x)


def assembled(coords: Sequence[Symbolic], values: Symbolic, shape: Shape) -> Symbolic:
    return apply("coo", stacked(coords), values, shape=shape)


def as_kind(x: Symbolic, kind: Kind) -> Symbolic:
    """A new array, in the layout that the server holds for this class of SciPy's."""
    assert kind.form is not None
    made = apply("to_sparse" if kind.form.name.startswith("coo") or x.ndim != 2 else "to_sparse_csr", x)
    made._kind = kind
    return made


def flat_positions(coords: Sequence[Symbolic], shape: Shape) -> Symbolic:
    """Each position as one index, in row-major order."""
    found = cast(coords[0], dtypes.INT64)
    for coordinate, length in zip(coords[1:], shape[1:], strict=True):
        found = apply("add", apply("mul", found, length), coordinate)
    return found


def run_starts(sorted_lines: Symbolic, count: int) -> Symbolic:
    """Where each of so many rows or columns starts among the entries, and where the last one ends."""
    return apply("searchsorted", sorted_lines, arange(count + 1, sorted_lines))


def mask_of(x: Symbolic) -> Symbolic:
    """True at each stored position, even that of a zero. Multiplying by NaN does that without a count of entries."""
    return apply("isnan", apply("mul", cast(cast(x, dtypes.BOOL), dtypes.FLOAT32), nan))


def zeros_at(mask: Symbolic, dtype: dtypes.DType) -> Symbolic:
    return cast(apply("mul", mask, False), dtype)


def multipliable(x: Symbolic) -> Symbolic:
    """`x`, refused if it has a complex infinity: entries are picked by multiplying with 1, which would add a NaN."""
    if not x._spec.dtype.is_complex:
        return x
    is_finite = apply("eq", apply("sum", apply("isinf", x)), 0)
    one = make(x._graph, "full", shape=(), value=1, dtype=x._spec.dtype)
    return apply("mul", x, apply("checked", one, is_finite, rule=_NO_COMPLEX_INFINITY))


def within(x: Symbolic, mask: Symbolic) -> Symbolic:
    """The entries of a `multipliable` matrix where the sparse mask is True."""
    return cast(apply("mul", x, apply("sparse.drop_zeros", mask)), x._spec.dtype)


def without(x: Symbolic, mask: Symbolic) -> Symbolic:
    """The entries that `within` leaves out."""
    own = cast(mask_of(x), dtypes.INT8)
    return within(x, cast(apply("sub", own, apply("mul", own, mask)), dtypes.BOOL))


def joined(x: Symbolic, y: Symbolic) -> Symbolic:
    """The entries of both, for a `multipliable` y. Where both store a position, one of the values must be zero."""
    return cast(apply("add", x, y), x._spec.dtype)
