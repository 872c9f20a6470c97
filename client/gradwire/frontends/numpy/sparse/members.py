"""The attributes and methods that a value has if it stands for one of SciPy's sparse classes."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

import numpy as np

from gradwire.frontends.numpy.core import classes
from gradwire.frontends.numpy.core.axes import read_axis, read_integers
from gradwire.frontends.numpy.core.primitives import apply, as_result, cast
from gradwire.frontends.numpy.core.sparse_forms import Order, format_of, order_of
from gradwire.frontends.numpy.sparse import (
    arithmetic,
    assignment,
    comparisons,
    counts,
    editing,
    entries,
    extremes,
    formats,
    indexing,
    parts,
    storage,
)
from gradwire.frontends.numpy.standard import elementwise, manipulation, statistical
from gradwire.frontends.numpy.ufuncs.lowerings import SCIPY_METHODS
from gradwire.graph.symbolic import NotLocal, Symbolic
from gradwire_protos.ir import dtypes

C = TypeVar("C", bound=type)

_COMPRESSED = ("csr", "csc")
# The attributes that only some formats have.
_FORMATS = {
    **dict.fromkeys(("indices", "indptr", "has_sorted_indices", "sort_indices", "sorted_indices"), _COMPRESSED),
    **dict.fromkeys(("check_format", "prune"), _COMPRESSED),
    **dict.fromkeys(("row", "col", "coords"), ("coo",)),
}
_OF_MATRICES = ("asfptype", "getH", "get_shape", "getcol", "getformat", "getnnz", "getrow")


def _extreme(ufunc: np.ufunc) -> Callable[..., Any]:
    def method(self: Any, axis: Any = None, out: Any = None, *, explicit: bool = False) -> Any:
        return extremes.extreme(self, ufunc, axis, out, explicit)

    return method


def _position_of_extreme(is_max: bool) -> Callable[..., Any]:
    def method(self: Any, axis: Any = None, out: Any = None, *, explicit: bool = False) -> Any:
        return extremes.position_of_extreme(self, is_max, axis, out, explicit)

    return method


def _conversion(format: str) -> Callable[..., Any]:
    def method(self: Any, copy: bool | None = None) -> Any:
        return formats.in_format(self, format, copy)

    return method


def _elementwise(name: str) -> Callable[..., Any]:
    return lambda self: getattr(np, name)(self)


def _shape(given: tuple[Any, ...]) -> tuple[int, ...]:
    return read_integers(given[0] if len(given) == 1 else given)


def _count_true(mask: Symbolic, axis: int | None) -> Any:
    return as_result(statistical.sum(mask, None if axis is None else read_axis(axis, mask.ndim)))


def _data(x: Symbolic) -> Symbolic:
    counts.require_scipys_entries(x)
    return storage.data_of(x)


def _line(x: Any, key: Any) -> Any:
    """A row or a column. In formats other than CSR and CSC, SciPy multiplies by a unit vector, which drops zeros."""
    return x[key] if format_of(x) in _COMPRESSED else entries.pruned(x.tocsr()[key])


def imag(x: Symbolic) -> Symbolic:
    if not x._spec.dtype.is_complex:
        return entries.zeros_at(cast(x, dtypes.BOOL), x._spec.dtype)
    made = apply("imag", x)
    x._cell.may_alias(made._cell, parts.OUT_OF_STEP)
    return made


def rounded(x: Any, ndigits: int) -> Any:
    editing.sum_duplicates(x)
    return apply("sparse.with_values", x, elementwise.round(entries.values_of(x), ndigits))


class _SciPyMethods:
    """With SciPy's signatures. `self` is an Array or a placeholder."""

    max, min, nanmax, nanmin = map(_extreme, (np.maximum, np.minimum, np.fmax, np.fmin))
    argmax, argmin = map(_position_of_extreme, (True, False))
    tocoo, tocsr, tocsc, tolil = map(_conversion, ("coo", "csr", "csc", "lil"))
    data = property(_data, editing.set_data, doc="The stored values. A write to them changes the matrix.")
    format = property(format_of)
    nonzero, sum_duplicates, eliminate_zeros = indexing.nonzero, editing.sum_duplicates, editing.eliminate_zeros
    getformat = format_of

    @property
    def indices(self: Any) -> Any:
        return storage.index_array(self, "indices")

    @property
    def indptr(self: Any) -> Any:
        return storage.index_array(self, "indptr")

    @property
    def coords(self: Any) -> Any:
        return tuple([storage.index_array(self, dim) for dim in range(self.ndim)])

    @property
    def row(self: Any) -> Any:
        return storage.index_array(self, self.ndim - 2) if self.ndim > 1 else np.zeros_like(self.col)

    @property
    def col(self: Any) -> Any:
        return storage.index_array(self, self.ndim - 1)

    @property
    def has_canonical_format(self: Any) -> bool:
        return order_of(self) is Order.SORTED

    @property
    def has_sorted_indices(self: Any) -> bool:
        storage.require_distinct(self)
        return order_of(self) is Order.SORTED

    def sort_indices(self: Any) -> None:
        storage.require_distinct(self)
        editing.sum_duplicates(self)

    def sorted_indices(self: Any) -> Any:
        made = self.copy()
        made.sort_indices()
        return made

    def prune(self: Any) -> None:
        """The server keeps no spare room after the last entry, so there is none to free."""

    def check_format(self: Any, full_check: bool = True) -> None:
        """The server checks index arrays when it assembles a matrix. This waits for that, and raises its error."""
        _count_true(entries.mask_of(self), None).item()

    def asformat(self: Any, format: str | None, copy: bool = False) -> Any:
        return formats.in_format(self, format, copy)

    def astype(self: Any, dtype: Any, casting: str = "unsafe", copy: bool = True) -> Any:
        return formats.astype(self, dtype, casting, copy)

    def copy(self: Any) -> Any:
        return storage.copy(self)

    def conj(self: Any, copy: bool = True) -> Any:
        if self._spec.dtype.is_complex:
            return apply("conj", self)
        return self.copy() if copy else self

    conjugate = conj

    def transpose(self: Any, axes: Any = None, copy: bool = False) -> Any:
        return manipulation.permute_dims(self.copy() if copy else self, axes)

    def reshape(self: Any, *shape: Any, order: str = "C", copy: bool = False) -> Any:
        return formats.reshape(self, _shape(shape), order, copy)

    def resize(self: Any, *shape: Any) -> None:
        formats.resize(self, _shape(shape))

    def toarray(self: Any, order: str | None = None, out: Any = None) -> Any:
        if out is not None:
            raise NotLocal("toarray with out does not run on the server; assign its result")
        return manipulation.in_order(apply("to_dense", self), order)

    def diagonal(self: Any, k: int = 0) -> Any:
        return indexing.diagonal(self, k)

    def setdiag(self: Any, values: Any, k: int = 0) -> None:
        assignment.setdiag(self, values, k)

    def sum(self: Any, axis: Any = None, dtype: Any = None, out: Any = None, **options: Any) -> Any:
        if axis is None:
            editing.sum_duplicates(self)
        return self._numpy_sum(axis, dtype, out, **options)

    def count_nonzero(self: Any, axis: int | None = None) -> Any:
        editing.sum_duplicates(self)
        return _count_true(cast(self, dtypes.BOOL), axis)

    def dot(self: Any, other: Any) -> Any:
        return self @ other if np.ndim(other) else self.multiply(other)

    def multiply(self: Any, other: Any) -> Any:
        return arithmetic.multiply(self, other)

    def power(self: Any, n: Any, dtype: Any = None) -> Any:
        editing.sum_duplicates(self)
        return arithmetic.power(self if dtype is None else cast(self, dtype), n)

    def maximum(self: Any, other: Any) -> Any:
        return comparisons.extreme_of_two(np.maximum, self, other)

    def minimum(self: Any, other: Any) -> Any:
        return comparisons.extreme_of_two(np.minimum, self, other)

    def asfptype(self: Any) -> Any:
        return self.astype(np.result_type(self.dtype, np.float32), copy=False)

    def getH(self: Any) -> Any:
        return self.conj().T

    def get_shape(self: Any) -> Any:
        return self.shape

    def getnnz(self: Any, axis: int | None = None) -> Any:
        if axis is None:
            return self.nnz
        storage.require_distinct(self)
        counts.require_scipys_entries(self)
        found = _count_true(entries.mask_of(self), axis)
        # SciPy has these from `indptr`.
        is_major = format_of(self) == ("csc", "csr")[read_axis(axis, 2)]
        return cast(found, storage.index_type(self)) if is_major else found

    def getrow(self: Any, i: int) -> Any:
        return _line(self, (i, slice(None))).tocsr()

    def getcol(self: Any, j: int) -> Any:
        return _line(self, (slice(None), j))


_MEMBERS: dict[str, Any] = {name: member for name, member in vars(_SciPyMethods).items() if name[0] != "_"}
_MEMBERS |= {name: _elementwise(name) for name in SCIPY_METHODS}


def _has(x: Symbolic, name: str) -> bool:
    if not (x._kind.form and classes.is_scipy(x)):
        return False
    return format_of(x) in _FORMATS[name] if name in _FORMATS else name not in _OF_MATRICES or classes.is_matrix(x)


def is_assignable(x: Symbolic, name: str) -> bool:
    return name == "data" and _has(x, name)


def _either(sparse: Callable[..., Any], dense: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(dense)
    def method(self: Symbolic, *args: Any, **kwargs: Any) -> Any:
        return (sparse if self._kind.form and classes.is_scipy(self) else dense)(self, *args, **kwargs)

    return method


def _sparse_only(owner: Any, name: str, member: Any) -> property:
    """A property that only sparse values have, since libraries use `hasattr` to tell them from dense ones."""

    def get(x: Symbolic) -> Any:
        if _has(x, name):
            return member.__get__(x)
        if hasattr(super(owner, x), name):
            return getattr(super(owner, x), name)
        what = f"{format_of(x)}{str(classes.scipy_class(x))[3:]}" if classes.is_scipy(x) else str(x._spec)
        raise AttributeError(f"{name} is an attribute of some of SciPy's sparse classes, but this is a {what}")

    return property(get, getattr(member, "fset", None), doc=member.__doc__)


def added(owner: C) -> C:
    """Adds SciPy's names to a class that has NumPy's. Where both have one, the value decides."""
    for name, member in _MEMBERS.items():
        dense = vars(owner).get(name)
        setattr(owner, name, _either(member, dense) if dense else _sparse_only(owner, name, member))
    return owner
