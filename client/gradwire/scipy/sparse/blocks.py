"""Matrices from blocks."""

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from gradwire.frontends.numpy import matrices
from gradwire.frontends.numpy.core.primitives import apply, arange, cast, flattened, graph_of, lift, type_of
from gradwire.frontends.numpy.core.sparse_forms import Order, format_of, order_of
from gradwire.frontends.numpy.sparse import counts, entries, formats, storage
from gradwire.graph.refs import Graph
from gradwire.graph.symbolic import Symbolic
from gradwire.scipy.sparse.arguments import falls_back, family_of, kind_for
from gradwire.scipy.sparse.constructors import as_sparse, issparse
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir.spec import Shape


class _Placed(NamedTuple):
    block: Symbolic
    corner: Shape


def as_matrix(graph: Graph, x: Any, family: str) -> Symbolic:
    """A vector becomes a row."""
    made = as_sparse(graph, x, "array" if issparse(x) else "matrix")
    if made.ndim > 2:
        raise InvalidArgument(f"expected a matrix, but the shape is {made.shape}")
    return as_sparse(graph, formats.reshape(made, (1, *made.shape)[-2:], "C", False), family)


def with_all_entries(x: Symbolic) -> Symbolic:
    """A dense matrix as COO that stores its zeros too."""
    iota, columns = arange(x.shape[0] * x.shape[1], x), max(x.shape[1], 1)
    coords = apply("floor_divide", iota, columns), apply("remainder", iota, columns)
    made = counts.note_count(entries.assembled(coords, flattened(x), x.shape), len(iota))
    made._kind = kind_for("coo", "array", Order.SORTED)
    return made


def _joined(placed: Sequence[_Placed], shape: Shape, own_format: str, family: str, dtype: Any) -> Symbolic:
    blocks = [x if format_of(x) == own_format else formats.in_format(x, "coo", False) for x, _ in placed]
    dtype = np.result_type(*map(type_of, blocks)) if dtype is None else dtype
    orders, is_wide = set(map(order_of, blocks)), family == "array" and any(x._kind.wide_index for x in blocks)
    is_sorted = own_format != "coo" and orders == {Order.SORTED}
    order = Order.SORTED if is_sorted else Order.LISTED if Order.LISTED in orders else Order.UNSORTED
    kind, corners = kind_for(own_format, family, order, is_wide), [corner for _, corner in placed]
    is_coo, are_counted = own_format == "coo", all(counts.is_known(x._ref()) for x in blocks)
    for x in blocks:
        if not (is_coo and are_counted and storage.has_known_order(x)):
            storage.require_castable(x, dtype)
    if not are_counted:
        terms = [formats.shifted(cast(x, dtype), corner, shape) for x, corner in zip(blocks, corners, strict=True)]
        return entries.as_kind(reduce(entries.joined, terms), kind)
    listed = [formats.listed(x) if is_coo else (entries.coords_of(x), entries.values_of(x), False) for x in blocks]
    coords = [
        apply(
            "cat", *[apply("add", own[dim], corner[dim]) for (own, _, _), corner in zip(listed, corners, strict=True)]
        )
        for dim in range(2)
    ]
    data = apply("cat", *[cast(data, dtype) for _, data, _ in listed])
    made = formats.from_listed(coords, data, shape, kind, all(is_exact for _, _, is_exact in listed))
    counts.note_count(made, sum(x._ref().count_distinct() for x in blocks))
    return made if is_coo else entries.as_kind(made, kind)


def _from_grid(grid: Sequence[Sequence[Any]], format: str | None, dtype: Any, family: str | None = None) -> Symbolic:
    if not all(isinstance(row, list | tuple | np.ndarray) and len(row) == len(grid[0]) for row in grid):
        raise InvalidArgument("blocks must be a list of rows of equal length")
    given = {(i, j): x for i, row in enumerate(grid) for j, x in enumerate(row) if x is not None}
    graph, family = graph_of(given.values()), family or family_of("vstack", given.values())
    blocks = {at: as_matrix(graph, x, family) for at, x in given.items()}
    lengths = [[0] * len(grid), [0] * len(grid[0])]
    for at, block in blocks.items():
        for dim, line in enumerate(at):
            if lengths[dim][line] not in (0, block.shape[dim]):
                expected = f"{lengths[dim][line]} {('rows', 'columns')[dim]}"
                raise InvalidArgument(f"block {at} has shape {block.shape}, but those beside it have {expected}")
            lengths[dim][line] = block.shape[dim]
    rows, columns = (list(accumulate(each, initial=0)) for each in lengths)
    own = {x.format if issparse(x) and hasattr(x, "format") else None for row in grid for x in row}
    own_format = next((each for each in ("csr", "csc") if own == {each} and format in (None, each)), "coo")
    placed = [_Placed(block, (rows[i], columns[j])) for (i, j), block in blocks.items()]
    return formats.in_format(_joined(placed, (rows[-1], columns[-1]), own_format, family, dtype), format)


@falls_back
def block_array(blocks: Any, *, format: str | None = None, dtype: Any = None) -> Any:
    return _from_grid(blocks, format, dtype, "array")


@falls_back
def bmat(blocks: Any, format: str | None = None, dtype: Any = None) -> Any:
    return _from_grid(blocks, format, dtype)


@falls_back
def hstack(blocks: Any, format: str | None = None, dtype: Any = None) -> Any:
    return _from_grid([list(blocks)], format, dtype)


@falls_back
def vstack(blocks: Any, format: str | None = None, dtype: Any = None) -> Any:
    return _from_grid([[x] for x in blocks], format, dtype)


@falls_back
def block_diag(mats: Any, format: str | None = None, dtype: Any = None) -> Any:
    graph, family = graph_of(mats), family_of("block_diag", mats)
    blocks = [
        with_all_entries(matrices.plain(lift(graph, x)))
        if getattr(x, "ndim", 0) == 2 and not issparse(x)
        else as_matrix(graph, x, family)
        for x in mats
    ]
    rows, columns = (list(accumulate([x.shape[dim] for x in blocks], initial=0)) for dim in range(2))
    placed = [_Placed(x, (rows[at], columns[at])) for at, x in enumerate(blocks)]
    return formats.in_format(_joined(placed, (rows[-1], columns[-1]), "coo", family, dtype), format)
