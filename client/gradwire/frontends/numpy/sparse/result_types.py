"""The class, dtype and rank of a sparse operator's result, which vary with the formats and with SciPy's version.

SciPy itself is asked: the operator first runs on tiny local samples of the operands. The values then come from our ops.
"""

import math
import warnings
from collections.abc import Callable
from functools import cache, lru_cache
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from gradwire.frontends.numpy import matrices
from gradwire.frontends.numpy.core import classes, sparse_forms
from gradwire.frontends.numpy.core.classes import has_no_dims
from gradwire.frontends.numpy.core.primitives import apply, as_result, cast, lifted, type_of
from gradwire.frontends.numpy.core.sparse_forms import OTHER_FORMATS, Order
from gradwire.frontends.numpy.sparse import entries
from gradwire.graph.symbolic import Symbolic
from gradwire.local.operand import Kind


class _Sample(NamedTuple):
    """All that SciPy looks at in an operand to choose the type of a result."""

    # The name of a class of SciPy's or NumPy's.
    name: str
    dtype: np.dtype[Any]
    # Each length is 0, 1 or 2.
    shape: tuple[int, ...]

    def made(self) -> Any:
        ones = np.ones(self.shape, self.dtype)
        if "_" in self.name:
            return getattr(import_module("scipy.sparse"), self.name)(ones)
        return ones.view(np.matrix) if self.name == "matrix" else ones if ones.ndim else ones[()]


class _ResultType(NamedTuple):
    kind: Kind
    dtype: np.dtype[Any]
    ndim: int


def _sample(x: Any) -> Any:
    """Numbers are reduced to -1, 0, 1, 2 or NaN of their type, to keep the cache of results small."""
    if not isinstance(x, Symbolic):
        return (
            math.nan
            if x != x and type(x) is float
            else type(x)(0 if x == 0 else 1 if x == 1 else -1 if x.real < 0 else 2)
        )
    name = classes.scipy_class(x) or ("matrix" if classes.is_dense_matrix(x) else "ndarray")
    name = sparse_forms.format_of(x) + name[3:] if "_" in name else name
    name = "coo_array" if x._spec.is_sparse and ("_" not in name or (x.ndim != 2 and "csc" in name)) else name
    return _Sample(name, type_of(x), tuple([min(length, 2) for length in x.shape]))


@lru_cache(1024, typed=True)
def _result_type(function: Callable[..., Any], *samples: Any) -> _ResultType:
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        found = function(*[x.made() if isinstance(x, _Sample) else x for x in samples])
    return _ResultType(classes.kind_of(found), found.dtype, found.ndim)


@cache
def method(name: str) -> Callable[[Any, Any], Any]:
    """Calls this method of the first operand. It is cached, because the function is a key in the cache of results."""
    return lambda x, y: getattr(x, name)(y)


def result_type(function: Callable[..., Any], operands: list[Any]) -> _ResultType:
    return _result_type(function, *map(_sample, operands))


def as_result_type(result: Symbolic, wanted: _ResultType, operands: list[Any], *, keeps_order: bool = True) -> Symbolic:
    result = cast(result, wanted.dtype)
    if wanted.kind.form is None:
        result = apply("to_dense", result) if result._spec.is_sparse else result
        return matrices.as_matrix(result) if wanted.kind.is_matrix else as_result(result)
    source, *others = [x for x in operands if classes.is_scipy(x)]
    result = entries.as_kind(result, wanted.kind._replace(wide_index=source._kind.wide_index))
    if keeps_order and not others:
        result._kind = _in_order_of(source, result, any(x is not source and not has_no_dims(x) for x in operands))
    return result


def _in_order_of(source: Symbolic, result: Symbolic, is_beside_array: bool) -> Kind:
    """A result that has the entries of its one sparse operand has them in the same order."""
    own, format = sparse_forms.format_of(source), sparse_forms.format_of(result)
    if own == "coo" and is_beside_array:
        # SciPy goes by way of CSR.
        return sparse_forms.kind_like(result, format, Order.SORTED)
    if own == format:
        return sparse_forms.kind_like(result, format, sparse_forms.note_of(source))
    order = Order.SORTED if own in OTHER_FORMATS or format != "coo" else sparse_forms.order_of(source)
    is_by_columns = order is Order.SORTED and (own, format) == ("csc", "coo")
    return sparse_forms.kind_like(result, format, Order.COLUMNS if is_by_columns else order)


def lifted_arrays(given: tuple[Any, ...]) -> list[Any]:
    arrays = iter(lifted(*[x for x in given if not np.isscalar(x)]))
    return [x if np.isscalar(x) else next(arrays) for x in given]
