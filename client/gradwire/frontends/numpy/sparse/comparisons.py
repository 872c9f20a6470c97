"""Comparisons, `maximum` and `minimum` of SciPy's sparse classes."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from gradwire.frontends.numpy import matrices, ufuncs
from gradwire.frontends.numpy.core import sparse_forms
from gradwire.frontends.numpy.core.classes import has_no_dims, is_sparse
from gradwire.frontends.numpy.core.primitives import apply
from gradwire.frontends.numpy.sparse import counts, editing, entries
from gradwire.frontends.numpy.sparse.entries import pruned
from gradwire.frontends.numpy.sparse.result_types import as_result_type, lifted_arrays, method, result_type
from gradwire.frontends.numpy.standard import searching
from gradwire.graph.symbolic import Symbolic
from gradwire.runtime import transfers
from gradwire.transforms import eager
from gradwire_protos.errors import InvalidArgument

_COMPARISONS: dict[np.ufunc, Callable[[Any, Any], Any]] = {
    np.equal: operator.eq,
    np.not_equal: operator.ne,
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
}
_OPPOSITES: dict[np.ufunc, np.ufunc] = {
    np.less: np.greater_equal,
    np.less_equal: np.greater,
    np.greater: np.less_equal,
    np.greater_equal: np.less,
}


def _on_entries(ufunc: np.ufunc, x: Any, y: Any) -> Symbolic:
    """Two sparse operands, or one and a number, under a function that keeps zero at zero."""
    if is_sparse(x) and is_sparse(y):
        x = entries.joined(x, entries.zeros_at(entries.mask_of(y), x._spec.dtype))
        y = entries.joined(y, entries.zeros_at(entries.mask_of(x), y._spec.dtype))
        counts.note_count(y, counts.count_of(x))
    left, right = (entries.values_of(each) if is_sparse(each) else each for each in (x, y))
    if ufunc not in _COMPARISONS and is_sparse(x) and is_sparse(y):
        # Beside NaN, SciPy's kernel keeps the left operand.
        values = searching.where(ufuncs.call(np.less if ufunc is np.maximum else np.greater, left, right), right, left)
    else:
        values = ufuncs.call(ufunc, left, right)
    result = apply("sparse.with_values", x if is_sparse(x) else y, values)
    return apply("sparse.drop_zeros", result) if ufunc in _COMPARISONS else pruned(result)


def _compared(function: Callable[..., Any], ufunc: np.ufunc, *given: Any) -> Any:
    """A comparison, `maximum` or `minimum`. Where it makes something of zeros, SciPy stores every position too."""
    # A number on the server is read, since it decides between those two.
    x, y = operands = lifted_arrays(tuple([_as_local_number(each, ufunc) for each in given]))
    if is_sparse(x) and is_sparse(y) and x.shape != y.shape:
        if ufunc in (np.equal, np.not_equal):
            return ufunc is np.not_equal
        raise InvalidArgument(f"sparse arrays of shapes {x.shape} and {y.shape} cannot be compared")
    wanted = result_type(function, operands)
    keeps_zero = wanted.kind.form and not ufunc(*[each if np.isscalar(each) else 0 for each in operands])
    for matrix, other in ((x, y), (y, x)):
        if np.isscalar(other) and (keeps_zero or ufunc in _COMPARISONS) and sparse_forms.format_of(matrix) != "coo":
            # SciPy does so in place.
            editing.sum_duplicates(matrix)
    if keeps_zero:
        result = _on_entries(ufunc, x, y)
    else:
        dense = [apply("to_dense", each) if is_sparse(each) else matrices.plain(each) for each in operands]
        # SciPy negates the opposite comparison, so NaN gives True.
        opposite = _OPPOSITES.get(ufunc) if wanted.kind.form else None
        result = apply("logical_not", ufuncs.call(opposite, *dense)) if opposite else ufuncs.call(ufunc, *dense)
    return as_result_type(result, wanted, operands, keeps_order=False)


def _as_local_number(x: Any, ufunc: np.ufunc) -> Any:
    if np.isscalar(x) or not has_no_dims(x):
        return x
    if isinstance(x, Symbolic) and ufunc not in _COMPARISONS:
        # A traced function refuses this, since the number would lose its gradient.
        return transfers.get(x)[()]
    return (eager.computed(x, transfers.get) if isinstance(x, Symbolic) else x)[()]


def compare(ufunc: np.ufunc, x: Any, y: Any) -> Any:
    return _compared(_COMPARISONS[ufunc], ufunc, x, y)


def extreme_of_two(ufunc: np.ufunc, x: Symbolic, y: Any) -> Symbolic:
    return _compared(method(ufunc.__name__), ufunc, x, y)
