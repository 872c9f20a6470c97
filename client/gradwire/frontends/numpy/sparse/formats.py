"""The same entries in another format, type or shape."""

from collections.abc import Sequence
from functools import lru_cache
from importlib import import_module
from math import prod
from typing import Any

import numpy as np

from gradwire.frontends.numpy.core import classes, sparse_forms
from gradwire.frontends.numpy.core.primitives import apply, arange, cast, make, read_type
from gradwire.frontends.numpy.core.sparse_forms import OTHER_FORMATS, Order, format_of, kind_like, order_of
from gradwire.frontends.numpy.sparse import counts, editing, entries, parts, storage
from gradwire.graph.symbolic import NotLocal, Symbolic
from gradwire.local.operand import Kind
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir.spec import Shape


@lru_cache(16)
def _shares_with_coo(class_name: str) -> bool:
    """What `tocoo()` does by default depends on the format, and on SciPy's version."""
    made = getattr(import_module("scipy.sparse"), class_name)(np.ones((2, 2)))
    return bool(np.shares_memory(made.data, made.tocoo().data))


def _to_coo(x: Symbolic, copy: bool | None) -> Symbolic:
    """Converts CSR or CSC, and keeps the order of its entries."""
    order = order_of(x)
    kind = kind_like(x, "coo", Order.COLUMNS if order is Order.SORTED and format_of(x) == "csc" else order)
    if copy is False or (copy is None and _shares_with_coo(str(classes.scipy_class(x)))):
        return sparse_forms.view_as(x, "to_sparse", kind)
    if order is not Order.SORTED and storage.has_known_order(x):
        return sparse_forms.view_as(storage.copy(x), "to_sparse", kind)
    return entries.as_kind(x, kind)


def in_format(x: Symbolic, format: str | None, copy: bool | None = None) -> Symbolic:
    """As in SciPy, `x` itself if it has that format, unless `copy` is set."""
    own = format_of(x)
    if format in (None, own):
        return storage.copy(x) if copy else x
    if format not in ("coo", "csr", "csc", "lil"):
        if format in OTHER_FORMATS:
            raise NotLocal(f"format {format!r} does not run on the server; expected 'csr', 'csc', 'coo' or 'lil'")
        raise InvalidArgument(f"format {format!r} is unknown")
    if format != "coo" and x.ndim != 2 and (format, x.ndim) != ("csr", 1):
        raise InvalidArgument(f"a sparse array of shape {x.shape} cannot have format {format!r}")
    if own in ("csr", "csc") and format == "coo":
        return _to_coo(x, copy)
    if (own, format) == ("csr", "lil"):
        editing.sum_duplicates(x)
    order = Order.SORTED
    if own in ("csr", "csc") and order_of(x) is Order.LISTED:
        order = Order.LISTED
    elif own == "bsr" and format == "csr":
        order = sparse_forms.order_of_pattern(x)
    elif format == "coo" and own in ("bsr", "dok"):
        order = Order.UNSORTED
    return entries.as_kind(entries.pruned(x) if own == "dia" else x, kind_like(x, format, order))


def astype(x: Symbolic, dtype: Any, casting: Any, copy: bool) -> Symbolic:
    if read_type(dtype) is x._spec.dtype:
        return storage.copy(x) if copy else x
    if not np.can_cast(x.dtype, dtype, casting):
        raise TypeError(f"{x.dtype} cannot be cast to {np.dtype(dtype)} by the rule {casting!r}")
    if order_of(x) is Order.LISTED and storage.has_known_order(x):
        made = storage.with_data(x, cast(storage.data_of(x), dtype))
    else:
        storage.require_castable(x, dtype)
        made = cast(x, dtype)
    editing.sum_duplicates(made)
    return made


def listed(x: Symbolic) -> tuple[tuple[Symbolic, ...], Symbolic, bool]:
    """The coords and the data, and whether they are in the order that they have at home."""
    if storage.has_known_order(x):
        return storage.coords_of(x), storage.data_of(x), True
    return entries.coords_of(x), entries.values_of(x), format_of(x) == "lil"


def from_listed(coords: Sequence[Symbolic], data: Symbolic, shape: Shape, kind: Kind, is_exact: bool) -> Symbolic:
    """A COO matrix. `is_exact` says that the entries are in SciPy's order, which it then keeps, sharing `data`."""
    index = entries.stacked(coords)
    made = apply("coo", index, data, shape=shape)
    made._kind = kind
    return parts.attach(made, data, index) if is_exact else made


def _completed(shape: Shape, size: int) -> Shape:
    if sum(length < 0 for length in shape) == 1 and (known := prod(length for length in shape if length >= 0)):
        shape = tuple([size // known if length < 0 else length for length in shape])
    if not shape or min(shape) < 0 or prod(shape) != size:
        raise InvalidArgument(f"a sparse array of {size} elements cannot be reshaped to {shape}")
    return shape


def reshape(x: Symbolic, shape: Shape, order: str, copy: bool) -> Symbolic:
    shape = _completed(shape, prod(x.shape))
    if order not in ("C", "F") or (classes.is_matrix(x) and len(shape) != 2):
        raise InvalidArgument(f"a sparse matrix cannot be reshaped to {shape} in order {order!r}")
    if shape == x.shape:
        return storage.copy(x) if copy else x
    step, source = (1 if order == "C" else -1), in_format(x, "coo", copy)
    coords, data, is_exact = listed(source)
    rest, new = entries.flat_positions(coords[::step], x.shape[::step]), []
    for length in shape[::-step]:
        new.append(apply("remainder", rest, max(length, 1)))
        rest = apply("floor_divide", rest, max(length, 1))
    was = order_of(source)
    note = was if was is Order.LISTED or (was is Order.SORTED and order == "C") else Order.UNSORTED
    made = from_listed(new[::-step], data, shape, kind_like(x, "coo", note), is_exact)
    if not is_exact and not copy:
        x._cell.may_alias(made._cell, parts.OUT_OF_STEP)
    made = made if was is Order.LISTED else counts.note_count(made, len(data))
    return in_format(entries.pruned(made), "lil") if format_of(x) == "lil" else made


def shifted(x: Symbolic, offsets: Shape, shape: Shape) -> Symbolic:
    """The matrix with its corner at these offsets within another shape, and cut off where that ends."""
    row, column = (
        _shifter(x, offset, min(own, length - offset), (length, own))
        for offset, own, length in zip(offsets, x.shape, shape, strict=True)
    )
    moved = apply("sparse.mm", row, apply("to_sparse", entries.multipliable(x)))
    return cast(apply("sparse.mm", moved, apply("t", column)), x._spec.dtype)


def _shifter(x: Symbolic, offset: int, count: int, shape: Shape) -> Symbolic:
    """A matrix with `count` ones on the diagonal that starts `offset` rows down."""
    iota = arange(count, x)
    ones = make(x._graph, "full", shape=(count,), value=1, dtype=x._spec.dtype)
    return entries.assembled((apply("add", iota, offset), iota), ones, shape)


def resize(x: Symbolic, shape: Shape) -> None:
    if len(shape) != 2 or x.ndim != 2:
        raise NotLocal(f"resize runs on the server from one matrix to another, but not from {x.shape} to {shape}")
    if min(shape) < 0:
        raise InvalidArgument(f"shape {shape} has a negative length")
    if shape == x.shape:
        return
    if sparse_forms.sharers_of(x):
        raise NotLocal("another matrix shares these entries, and SciPy would change some of its arrays; resize a copy")
    data = storage.held_data(x)
    editing.replace(x, shifted(x, (0, 0), shape), order_of(x))
    if data is not None:
        data._cell.may_alias(x._cell, parts.OUT_OF_STEP)
