"""The arithmetic of SciPy's sparse classes."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gradwire.frontends.numpy import matrices, ufuncs
from gradwire.frontends.numpy.core import classes, sparse_forms
from gradwire.frontends.numpy.core.classes import has_no_dims, is_sparse
from gradwire.frontends.numpy.core.primitives import NUMBERS, apply, cast, reshaped
from gradwire.frontends.numpy.sparse import comparisons, editing, formats
from gradwire.frontends.numpy.sparse.entries import is_differentiated, pruned, values_of
from gradwire.frontends.numpy.sparse.result_types import as_result_type, lifted_arrays, method, result_type
from gradwire.frontends.numpy.ufuncs.lowerings import COMPARISONS
from gradwire.graph.symbolic import NotLocal, Symbolic

_OPERATORS: dict[np.ufunc, Callable[[Any, Any], Any]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.matmul: operator.matmul,
    np.power: operator.pow,
}


def _computed(function: Callable[..., Any], lowering: Callable[..., Symbolic], *given: Any) -> Symbolic:
    """`lowering` gets the operands in the type of the result, where they are not numbers."""
    operands = lifted_arrays(given)
    wanted = result_type(function, operands)
    converted = [cast(matrices.plain(x), wanted.dtype) if isinstance(x, Symbolic) else x for x in operands]
    return as_result_type(lowering(*converted), wanted, operands)


def _sum(ufunc: np.ufunc, x: Any, y: Any) -> Symbolic:
    if np.isscalar(x) or np.isscalar(y):
        # SciPy takes only 0.
        return x if np.isscalar(y) else y if ufunc is np.add else apply("neg", y)
    if (x if is_sparse(y) else y).ndim == 0:
        raise NotLocal("SciPy adds no number but 0 to a sparse array; toarray() makes it dense")
    return pruned(ufuncs.call(ufunc, x, y))


def _elementwise_product(x: Any, y: Any) -> Symbolic:
    if not (is_sparse(x) and is_sparse(y)):
        return ufuncs.call(np.multiply, x, y)
    if x.shape != y.shape:
        small, large = sorted((x, y), key=lambda each: np.prod(each.shape))
        return pruned(apply("mul", large, apply("to_dense", small)))
    # On the union, because NaN or infinity times a zero that is not stored gives NaN.
    return pruned(apply("mul", x, y, union=not is_differentiated()))


def _matrix_product(x: Symbolic, y: Symbolic) -> Symbolic:
    # Beside another format, DIA goes by way of CSR, so its zeros meet no infinity.
    are_dia = [classes.is_scipy(each) and sparse_forms.format_of(each) == "dia" for each in (x, y)]
    if is_sparse(x) and is_sparse(y) and sum(are_dia) == 1:
        x, y = (pruned(x), y) if are_dia[0] else (x, pruned(y))
    return pruned(ufuncs.call(np.matmul, x, y))


def _quotient(x: Symbolic, y: Any) -> Symbolic:
    return ufuncs.call(np.divide, *([apply("to_dense", x), apply("to_dense", y)] if is_sparse(y) else [x, y]))


def _elementwise_power(x: Symbolic, exponent: Any) -> Symbolic:
    if type(exponent) in NUMBERS[:3] and exponent > 0:
        return ufuncs.call(np.power, x, exponent)
    return apply("sparse.with_values", x, ufuncs.call(np.power, values_of(x), exponent))


def operate(ufunc: np.ufunc, x: Any, y: Any) -> Symbolic:
    """One of Python's operators, where an operand is of one of SciPy's classes."""
    lowering: Callable[..., Symbolic]
    # The step of an iterative solver, whose result is a vector whatever the classes.
    is_product_with_vector = ufunc is np.matmul and classes.is_plain(y) and getattr(y, "ndim", 0) == 1 and x.ndim == 2
    if ufunc.__name__ in COMPARISONS:
        return comparisons.compare(ufunc, x, y)
    if ufunc not in _OPERATORS or is_product_with_vector:
        return ufuncs.call(ufunc, x, y)
    # Python asks the left operand first, and a dense one gives way.
    is_matrix = classes.is_matrix(x if classes.is_scipy(x) else y)
    if ufunc is np.matmul or (ufunc is np.multiply and is_matrix and not has_no_dims(x) and not has_no_dims(y)):
        lowering = _matrix_product
    elif ufunc is np.power:
        lowering = (lambda a, n: matrices.power(a, n, _matrix_product)) if is_matrix else _elementwise_power
        if not is_matrix and isinstance(x, Symbolic) and classes.is_scipy(x):
            editing.sum_duplicates(x)
    elif ufunc in (np.add, np.subtract):
        lowering = partial(_sum, ufunc)
    else:
        lowering = _elementwise_product if ufunc is np.multiply else _quotient
    return _computed(_OPERATORS[ufunc], lowering, x, y)


def unary(ufunc: np.ufunc, x: Symbolic) -> Symbolic:
    if ufunc is np.absolute:
        editing.sum_duplicates(x)
    return ufuncs.call(ufunc, formats.in_format(x, "csr") if sparse_forms.format_of(x) == "lil" else x)


def multiply(x: Symbolic, y: Any) -> Symbolic:
    return _computed(method("multiply"), _elementwise_product, x, y)


def power(x: Symbolic, exponent: Any) -> Symbolic:
    editing.sum_duplicates(x)
    return _computed(method("power"), _elementwise_power, x, exponent)


def reduced(x: Symbolic, result: Symbolic, axis: Any) -> Symbolic:
    """A sum or a mean along an axis of a matrix class keeps both dims."""
    if not classes.is_matrix(x) or result.ndim != 1:
        return result
    return matrices.as_matrix(reshaped(result, (len(result), 1) if np.ravel(axis)[0] % 2 else (1, len(result))))
