"""The sparse classes. Calling one gives an Array if an argument is on the server, and otherwise SciPy's own object."""

from functools import lru_cache
from typing import Any

import numpy as np
import scipy.sparse

from gradwire.frontends.numpy import matrices, scipy_sparse
from gradwire.frontends.numpy.core import classes, sparse_forms
from gradwire.frontends.numpy.core.axes import read_integers
from gradwire.frontends.numpy.core.options import refusal
from gradwire.frontends.numpy.core.primitives import apply, cast, graph_of, lift, reshaped, type_of
from gradwire.frontends.numpy.core.sparse_forms import Order
from gradwire.frontends.numpy.sparse import entries, formats, storage
from gradwire.graph.refs import Graph
from gradwire.graph.symbolic import Symbolic
from gradwire.scipy.fallback import is_on_server
from gradwire.scipy.sparse import assembly, diagonals
from gradwire.scipy.sparse.arguments import kind_for
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir.spec import Layout, Shape


@lru_cache(256)
def _check_supported(class_name: str, dtype: np.dtype[Any], ndim: int) -> None:
    """Raises as SciPy does for a type or a rank that the class cannot hold."""
    getattr(scipy.sparse, class_name)((1,) * ndim, dtype=dtype)


def _from_dense(x: Symbolic, family: str) -> Symbolic:
    x = matrices.plain(x)
    x = reshaped(x, (1, 1, *x.shape)[-2:]) if family == "matrix" and x.ndim < 2 else x
    return entries.as_kind(x, kind_for("coo", family, Order.SORTED))


def _in_family(x: Symbolic, family: str) -> Symbolic:
    """The same entries, as one of the "array" or of the "matrix" classes."""
    if not classes.is_scipy(x):
        full = x if x._spec.sparse_dim == x.ndim else apply("to_sparse", x, sparse_dim=x.ndim)
        format = "csr" if full._spec.layout is Layout.CSR and x.ndim == 2 else "coo"
        return entries.as_kind(full, kind_for(format, family, Order.SORTED, x._kind.wide_index))
    kind = kind_for(sparse_forms.format_of(x), family, sparse_forms.note_of(x), x._kind.wide_index)
    return sparse_forms.alias(x, kind)


def as_sparse(graph: Graph, x: Any, family: str) -> Symbolic:
    """Any array as a sparse one on the server, in the format that it has or else as COO."""
    if issparse(x) and not isinstance(x, Symbolic) and x.format not in ("csr", "csc"):
        x = x.tocoo()
        coords = scipy_sparse.coords_of(x)
        return assembly.from_triplets(lift(graph, x.data), coords, tuple(map(int, x.shape)), family)
    x = lift(graph, x)
    return _in_family(x, family) if x._spec.is_sparse else _from_dense(x, family)


def _from_arrays(format: str, family: str, arrays: tuple[Any, ...], shape: Shape | None, dtype: Any, copy: Any) -> Any:
    data = matrices.plain(lift(graph_of(arrays), arrays[0]))
    data = cast(data, data._spec.dtype if dtype is None else dtype)
    data = data._copy() if copy else data
    if len(arrays) == 2 and format == "dia":
        return diagonals.from_rows(data, arrays[1], shape, family)
    if len(arrays) == 2 and format in ("coo", "csr", "csc"):
        index = tuple(arrays[1])
        made = assembly.from_triplets(data, index, shape, family)
        if format != "coo":
            return formats.in_format(made, format)
    elif len(arrays) == 3 and format in ("csr", "csc"):
        index = arrays[1:]
        made = assembly.from_compressed(data, arrays[1], arrays[2], shape, format, family)
    else:
        raise InvalidArgument(f"{format}_{family} cannot be built from a tuple of {len(arrays)} arrays")
    if not copy:
        assembly.guard_index_arrays(made, index)
    return made


def _converted(format: str, family: str, source: Any, shape: Shape | None, dtype: Any, copy: Any) -> Symbolic:
    made = as_sparse(graph_of([source]), source, family)
    if shape not in (None, made.shape):
        raise InvalidArgument(f"shape is {shape}, but the array that is converted has shape {made.shape}")
    made = formats.in_format(made, format, bool(copy))
    if dtype is None or np.dtype(dtype) == type_of(made):
        return made
    if sparse_forms.order_of(made) is Order.LISTED:
        return storage.with_data(made, cast(storage.data_of(made), dtype))
    return cast(made, dtype)


class _SparseClass(type):
    def __instancecheck__(cls, x: Any) -> bool:
        if not isinstance(x, Symbolic):
            return isinstance(x, getattr(scipy.sparse, cls.__name__))
        if not (own := classes.scipy_class(x)):
            return False
        return cls.__name__ in (f"sp{own[4:]}", sparse_forms.format_of(x) + own[3:])


class _Constructor(metaclass=_SparseClass):
    def __new__(cls, arg1: Any, shape: Any = None, dtype: Any = None, copy: Any = False, **options: Any) -> Any:
        name, is_shape = cls.__name__, isinstance(arg1, tuple) and all(getattr(x, "shape", 0) == () for x in arg1)
        if is_shape or not is_on_server(arg1):
            return getattr(scipy.sparse, name)(arg1, shape, dtype, copy, **options)
        format, _, family = name.partition("_")
        if given := [key for key, value in options.items() if value is not None]:
            raise refusal(f"scipy.sparse.{name} with {given[0]}")
        shape = None if shape is None else read_integers(shape)
        made = (_from_arrays if isinstance(arg1, tuple) else _converted)(format, family, arg1, shape, dtype, copy)
        _check_supported(f"{'coo' if format == 'coo' else 'csr'}_{family}", type_of(made), made.ndim)
        if family == "matrix" and made.ndim != 2:
            raise InvalidArgument(f"{name} has two dims, but the shape is {made.shape}")
        return made


class sparray(metaclass=_SparseClass):
    """For `isinstance`."""


class spmatrix(metaclass=_SparseClass):
    """For `isinstance`."""


class coo_array(_Constructor):
    """From a dense or sparse array, from `(data, coords)`, or from a shape."""


class csr_array(_Constructor):
    """As `coo_array`, with duplicates added up, or from `(data, indices, indptr)`."""


class csc_array(_Constructor):
    """As `csr_array`, by columns."""


class lil_array(_Constructor):
    """From a dense or sparse array, or from a shape. The server holds it as CSR."""


class dia_array(_Constructor):
    """On the server, only from `(data, offsets)`. It is held as CSR."""


class coo_matrix(_Constructor):
    """As `coo_array`, but `*` multiplies matrices."""


class csr_matrix(_Constructor):
    """As `csr_array`, but `*` multiplies matrices."""


class csc_matrix(_Constructor):
    """As `csc_array`, but `*` multiplies matrices."""


class lil_matrix(_Constructor):
    """As `lil_array`, but `*` multiplies matrices."""


class dia_matrix(_Constructor):
    """As `dia_array`, but `*` multiplies matrices."""


def issparse(x: Any) -> bool:
    """True of SciPy's sparse objects, and of sparse values on the server."""
    return x._spec.is_sparse if isinstance(x, Symbolic) else bool(scipy.sparse.issparse(x))


def isspmatrix(x: Any) -> bool:
    return isinstance(x, spmatrix)


def isspmatrix_coo(x: Any) -> bool:
    return isinstance(x, coo_matrix)


def isspmatrix_csr(x: Any) -> bool:
    return isinstance(x, csr_matrix)


def isspmatrix_csc(x: Any) -> bool:
    return isinstance(x, csc_matrix)
