"""The operators of SciPy's sparse classes.

SciPy itself says what class, type and rank a result has, or that there is none: each operator is first tried on small
stand-ins. The values then come from our ops.
"""

import math
import operator
import warnings
from collections.abc import Callable
from functools import lru_cache, partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from gradwire.frontends.numpy import classes, matrices, sparse_forms, ufuncs
from gradwire.frontends.numpy.primitives import NUMBERS, apply, as_result, cast, lifted, reshaped, type_of
from gradwire.frontends.numpy.sparse import entries, formats, storage
from gradwire.frontends.numpy.sparse.entries import is_differentiated, pruned
from gradwire.frontends.numpy.sparse_forms import OTHER_FORMATS, Order
from gradwire.frontends.numpy.standard import searching
from gradwire.graph.symbolic import NotLocal, Symbolic
from gradwire.graph.values import Count
from gradwire.local.operand import Kind
from gradwire.runtime import transfers
from gradwire_protos.errors import InvalidArgument

_OPERATORS: dict[np.ufunc, Callable[[Any, Any], Any]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.matmul: operator.matmul,
    np.power: operator.pow,
}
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


class _StandIn(NamedTuple):
    """All of an operand that decides the form of a result."""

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


class _Form(NamedTuple):
    kind: Kind
    dtype: np.dtype[Any]
    ndim: int


def _stand_in(x: Any) -> Any:
    """A number stands for all of its type and sign, and an integer above 1 for all others."""
    if not isinstance(x, Symbolic):
        return (
            math.nan
            if x != x and type(x) is float
            else type(x)(0 if x == 0 else 1 if x == 1 else -1 if x.real < 0 else 2)
        )
    name = classes.scipy_class(x) or ("matrix" if classes.is_dense_matrix(x) else "ndarray")
    name = sparse_forms.format_of(x) + name[3:] if "_" in name else name
    name = "coo_array" if x._spec.is_sparse and ("_" not in name or (x.ndim != 2 and "csc" in name)) else name
    return _StandIn(name, type_of(x), tuple([min(length, 2) for length in x.shape]))


@lru_cache(1024, typed=True)
def _form_of(function: Callable[..., Any], *stand_ins: Any) -> _Form:
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        found = function(*[x.made() if isinstance(x, _StandIn) else x for x in stand_ins])
    return _Form(classes.kind_of(found), found.dtype, found.ndim)


def _as_form(result: Symbolic, form: _Form, operands: list[Any], *, keeps_order: bool = True) -> Symbolic:
    result = cast(result, form.dtype)
    if form.kind.form is None:
        result = apply("to_dense", result) if result._spec.is_sparse else result
        return matrices.as_matrix(result) if form.kind.is_matrix else as_result(result)
    source, *others = [x for x in operands if classes.is_scipy(x)]
    result = entries.as_kind(result, form.kind._replace(wide_index=source._kind.wide_index))
    if keeps_order and not others:
        result._kind = _in_order_of(source, result, any(x is not source and not _is_number(x) for x in operands))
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


def _lifted(given: tuple[Any, ...]) -> list[Any]:
    arrays = iter(lifted(*[x for x in given if not np.isscalar(x)]))
    return [x if np.isscalar(x) else next(arrays) for x in given]


def _computed(function: Callable[..., Any], steps: Callable[..., Symbolic], *given: Any) -> Symbolic:
    """`steps` gets the operands in the type of the result, where they are not numbers."""
    operands = _lifted(given)
    form = _form_of(function, *map(_stand_in, operands))
    converted = [cast(matrices.plain(x), form.dtype) if isinstance(x, Symbolic) else x for x in operands]
    return _as_form(steps(*converted), form, operands)


def _is_sparse(x: Any) -> bool:
    return isinstance(x, Symbolic) and x._spec.is_sparse


def _sum(ufunc: np.ufunc, x: Any, y: Any) -> Symbolic:
    if np.isscalar(x) or np.isscalar(y):
        # SciPy takes only 0.
        return x if np.isscalar(y) else y if ufunc is np.add else apply("neg", y)
    if (x if _is_sparse(y) else y).ndim == 0:
        raise NotLocal("SciPy adds no number but 0 to a sparse array; toarray() makes it dense")
    return pruned(ufuncs.call(ufunc, x, y))


def _elementwise_product(x: Any, y: Any) -> Symbolic:
    if not (_is_sparse(x) and _is_sparse(y)):
        return ufuncs.call(np.multiply, x, y)
    if x.shape != y.shape:
        small, large = sorted((x, y), key=lambda each: np.prod(each.shape))
        return pruned(apply("mul", large, apply("to_dense", small)))
    # On the union, because NaN or infinity times a zero that is not stored gives NaN.
    return pruned(apply("mul", x, y, union=not is_differentiated()))


def _matrix_product(x: Symbolic, y: Symbolic) -> Symbolic:
    return pruned(ufuncs.call(np.matmul, x, y))


def _quotient(x: Symbolic, y: Any) -> Symbolic:
    return ufuncs.call(np.divide, *([apply("to_dense", x), apply("to_dense", y)] if _is_sparse(y) else [x, y]))


def _elementwise_power(x: Symbolic, exponent: Any) -> Symbolic:
    if type(exponent) in NUMBERS[:3] and exponent > 0:
        return ufuncs.call(np.power, x, exponent)
    return apply("sparse.with_values", x, ufuncs.call(np.power, apply("sparse.values", x), exponent))


def _is_number(x: Any) -> bool:
    return np.isscalar(x) or getattr(x, "shape", None) == ()


def _on_entries(ufunc: np.ufunc, x: Any, y: Any) -> Symbolic:
    """Two sparse operands, or one and a number, under a function that keeps zero at zero."""
    if _is_sparse(x) and _is_sparse(y):
        x = entries.joined(x, entries.zeros_at(entries.marks_of(y), x._spec.dtype))
        y = entries.joined(y, entries.zeros_at(entries.marks_of(x), y._spec.dtype))
        y._ref().value.counted = Count(x._ref().count_distinct())
    left, right = (entries.values_of(each) if _is_sparse(each) else each for each in (x, y))
    if ufunc not in _COMPARISONS and _is_sparse(x) and _is_sparse(y):
        # Beside NaN, SciPy's kernel keeps the left operand.
        values = searching.where(ufuncs.call(np.less if ufunc is np.maximum else np.greater, left, right), right, left)
    else:
        values = ufuncs.call(ufunc, left, right)
    result = apply("sparse.with_values", x if _is_sparse(x) else y, values)
    return apply("sparse.drop_zeros", result) if ufunc in _COMPARISONS else pruned(result)


def _compared(function: Callable[..., Any], ufunc: np.ufunc, *given: Any) -> Any:
    """A comparison, `maximum` or `minimum`. Where it makes something of zeros, SciPy stores every position too."""
    # A number on the server is read, since it decides between those two.
    x, y = operands = _lifted(tuple([_as_local_number(each) for each in given]))
    if _is_sparse(x) and _is_sparse(y) and x.shape != y.shape:
        if ufunc in (np.equal, np.not_equal):
            return ufunc is np.not_equal
        raise InvalidArgument(f"sparse arrays of shapes {x.shape} and {y.shape} cannot be compared")
    form = _form_of(function, *map(_stand_in, operands))
    keeps_zero = form.kind.form and not ufunc(*[each if np.isscalar(each) else 0 for each in operands])
    for matrix, other in ((x, y), (y, x)):
        if np.isscalar(other) and (keeps_zero or ufunc in _COMPARISONS) and sparse_forms.format_of(matrix) != "coo":
            # SciPy does so in place.
            storage.sum_duplicates(matrix)
    if keeps_zero:
        result = _on_entries(ufunc, x, y)
    else:
        dense = [apply("to_dense", each) if _is_sparse(each) else matrices.plain(each) for each in operands]
        # SciPy negates the opposite comparison, so NaN gives True.
        opposite = _OPPOSITES.get(ufunc) if form.kind.form else None
        result = apply("logical_not", ufuncs.call(opposite, *dense)) if opposite else ufuncs.call(ufunc, *dense)
    return _as_form(result, form, operands, keeps_order=False)


def _as_local_number(x: Any) -> Any:
    if np.isscalar(x) or not _is_number(x):
        return x
    return (transfers.get(x) if isinstance(x, Symbolic) else x)[()]


def operate(ufunc: np.ufunc, x: Any, y: Any) -> Symbolic:
    """One of Python's operators, where an operand is of one of SciPy's classes."""
    steps: Callable[..., Symbolic]
    # The step of an iterative solver, whose result is a vector whatever the classes.
    is_product_with_vector = ufunc is np.matmul and classes.is_plain(y) and getattr(y, "ndim", 0) == 1 and x.ndim == 2
    if ufunc in _COMPARISONS:
        return _compared(_COMPARISONS[ufunc], ufunc, x, y)
    if ufunc not in _OPERATORS or is_product_with_vector:
        return ufuncs.call(ufunc, x, y)
    # Python asks the left operand first, and a dense one gives way.
    is_matrix = classes.is_matrix(x if classes.is_scipy(x) else y)
    if ufunc is np.matmul or (ufunc is np.multiply and is_matrix and not _is_number(x) and not _is_number(y)):
        steps = _matrix_product
    elif ufunc is np.power:
        steps = (lambda a, n: matrices.power(a, n, _matrix_product)) if is_matrix else _elementwise_power
        if not is_matrix and isinstance(x, Symbolic) and classes.is_scipy(x):
            storage.sum_duplicates(x)
    elif ufunc in (np.add, np.subtract):
        steps = partial(_sum, ufunc)
    else:
        steps = _elementwise_product if ufunc is np.multiply else _quotient
    return _computed(_OPERATORS[ufunc], steps, x, y)


def unary(ufunc: np.ufunc, x: Symbolic) -> Symbolic:
    if ufunc is np.absolute:
        storage.sum_duplicates(x)
    return ufuncs.call(ufunc, formats.in_format(x, "csr") if sparse_forms.format_of(x) == "lil" else x)


_METHODS = {name: lambda x, y, name=name: getattr(x, name)(y) for name in ("multiply", "power", "maximum", "minimum")}


def multiply(x: Symbolic, y: Any) -> Symbolic:
    return _computed(_METHODS["multiply"], _elementwise_product, x, y)


def power(x: Symbolic, exponent: Any) -> Symbolic:
    storage.sum_duplicates(x)
    return _computed(_METHODS["power"], _elementwise_power, x, exponent)


def extreme_of_two(ufunc: np.ufunc, x: Symbolic, y: Any) -> Symbolic:
    return _compared(_METHODS[ufunc.__name__], ufunc, x, y)


def reduced(x: Symbolic, result: Symbolic, axis: Any) -> Symbolic:
    """A sum or a mean along an axis of a matrix class keeps both dims."""
    if not classes.is_matrix(x) or result.ndim != 1:
        return result
    return matrices.as_matrix(reshaped(result, (len(result), 1) if np.ravel(axis)[0] % 2 else (1, len(result))))
