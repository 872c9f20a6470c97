"""Matrices from their diagonals. Where SciPy gives DIA, the server holds CSR."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse

from gradwire.frontends.numpy import matrices
from gradwire.frontends.numpy.core.axes import read_integers
from gradwire.frontends.numpy.core.primitives import apply, arange, cast, flattened, graph_of, lift, type_of
from gradwire.frontends.numpy.sparse import counts, entries, formats
from gradwire.frontends.numpy.sparse.parts import OUT_OF_STEP
from gradwire.graph.symbolic import NotLocal, Symbolic
from gradwire.scipy.fallback import is_on_server
from gradwire.scipy.sparse.arguments import falls_back, kind_for
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir.spec import Shape

# SciPy tells a `dtype` of None from none at all.
_NOT_GIVEN: Any = object()


def _read_offsets(offsets: Any, count: int) -> Shape:
    if is_on_server(offsets):
        raise NotLocal("offsets decide where the entries are, so they must be local; remote.get downloads them")
    found = read_integers(offsets)
    if len(found) != count or len(set(found)) != count:
        raise InvalidArgument(f"offsets is {found}; expected a different one for each of {count} diagonals")
    return found


def _banded(diagonals: Sequence[Symbolic], offsets: Shape, shape: Shape, family: str) -> Symbolic:
    """Each diagonal starts at the edge of the matrix."""
    iota = [arange(len(each), each) for each in diagonals]
    rows, columns = (
        apply("cat", *[apply("add", each, max(sign * offset, 0)) for each, offset in zip(iota, offsets, strict=True)])
        for sign in (-1, 1)
    )
    made = counts.note_count(entries.assembled((rows, columns), apply("cat", *diagonals), shape), len(rows))
    return entries.as_kind(made, kind_for("dia", family))


def _from_diagonals(given: Any, offsets: Any, shape: Any, format: str | None, dtype: Any, family: str) -> Symbolic:
    graph = graph_of([given, offsets])
    listed = [given] if np.ndim(offsets) == 0 else list(given)
    diagonals = [matrices.plain(lift(graph, each)) for each in listed]
    if any(each.ndim > 1 or each._spec.is_sparse for each in diagonals):
        raise InvalidArgument("each diagonal must be a number or a dense vector, and have one offset")
    diagonals, offsets = list(map(flattened, diagonals)), _read_offsets(offsets, len(diagonals))
    rows, columns = (len(diagonals[0]) + abs(offsets[0]),) * 2 if shape is None else read_integers(shape)
    # The type depends on SciPy's version.
    samples: Any = [np.ones(1, type_of(x)) for x in diagonals]
    options = {} if dtype is _NOT_GIVEN else {"dtype": dtype}
    dtype = scipy.sparse.diags(samples, range(len(samples)), (1, len(samples)), **options).dtype
    fitted = []
    for diagonal, offset in zip(diagonals, offsets, strict=True):
        length = min(rows + offset, columns - offset, rows, columns)
        if length < 0 or 1 != len(diagonal) < length:
            raise InvalidArgument(f"{len(diagonal)} values at offset {offset} do not fit shape {(rows, columns)}")
        fitted.append(apply("expand", cast(diagonal._index((slice(length),)), dtype), shape=(length,)))
    return formats.in_format(_banded(fitted, offsets, (rows, columns), family), format)


def from_rows(data: Symbolic, offsets: Any, shape: Shape | None, family: str) -> Symbolic:
    """As DIA stores them: `data[k, j]` lies in column `j`."""
    if shape is None or len(shape) != 2 or data.ndim > 2:
        raise InvalidArgument(f"data of shape {data.shape} makes no diagonals of shape {shape}")
    lines = list(data) if data.ndim == 2 else [flattened(data)]
    offsets = _read_offsets(offsets, len(lines))
    parts = [slice(max(offset, 0), max(min(shape[0] + offset, shape[1]), 0)) for offset in offsets]
    made = _banded([line._index((part,)) for line, part in zip(lines, parts, strict=True)], offsets, shape, family)
    data._cell.may_alias(made._cell, OUT_OF_STEP)
    return made


@falls_back
def diags_array(
    diagonals: Any, /, *, offsets: Any = 0, shape: Any = None, format: str | None = None, dtype: Any = _NOT_GIVEN
) -> Any:
    return _from_diagonals(diagonals, offsets, shape, format, dtype, "array")


@falls_back
def diags(
    diagonals: Any, offsets: Any = 0, shape: Any = None, format: str | None = None, dtype: Any = _NOT_GIVEN
) -> Any:
    return _from_diagonals(diagonals, offsets, shape, format, dtype, "matrix")


@falls_back
def spdiags(data: Any, diags: Any, m: Any = None, n: Any = None, format: str | None = None) -> Any:
    data = matrices.plain(lift(graph_of([data, diags]), data))
    shape = data.shape[-1:] * 2 if m is None and n is None else read_integers(m if n is None else (m, n))
    return formats.in_format(from_rows(data, diags, shape, "matrix"), format)
