"""The operators of SciPy's sparse classes.

SciPy itself says what class, type and rank a result has, or that there is none: each operator is first tried on small
stand-ins. The values then come from our ops.
"""

import operator
from collections.abc import Callable
from functools import lru_cache, partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from gradwire.frontends.numpy import classes, matrices, ufuncs
from gradwire.frontends.numpy.primitives import NUMBERS, apply, as_result, cast, lifted, reshaped, type_of
from gradwire.graph.refs import Ref, current_trace
from gradwire.graph.symbolic import NotLocal, Symbolic
from gradwire.graph.views import writes_back
from gradwire.local.operand import Kind
from gradwire_protos.ir.spec import Layout

_OPERATORS: dict[np.ufunc, Callable[[Any, Any], Any]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.matmul: operator.matmul,
    np.power: operator.pow,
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
        return type(x)(0 if x == 0 else 1 if x == 1 else -1 if x.real < 0 else 2)
    name = classes.scipy_class(x) or ("matrix" if classes.is_dense_matrix(x) else "ndarray")
    name = "coo_array" if x._spec.is_sparse and ("_" not in name or (x.ndim != 2 and "csc" in name)) else name
    return _StandIn(name, type_of(x), tuple([min(length, 2) for length in x.shape]))


@lru_cache(1024, typed=True)
def _form_of(function: Callable[..., Any], *stand_ins: Any) -> _Form:
    with np.errstate(all="ignore"):
        found = function(*[x.made() if isinstance(x, _StandIn) else x for x in stand_ins])
    return _Form(classes.kind_of(found), found.dtype, found.ndim)


def _as_form(result: Symbolic, form: _Form, wide_index: bool) -> Symbolic:
    result = cast(result, form.dtype)
    if form.kind.form is None:
        result = apply("to_dense", result) if result._spec.is_sparse else result
        return matrices.as_matrix(result) if form.kind.is_matrix else as_result(result)
    result = apply(
        "to_sparse" if form.kind.form.name.startswith("coo") or result.ndim != 2 else "to_sparse_csr", result
    )
    result._kind = form.kind._replace(wide_index=wide_index)
    return result


def _computed(function: Callable[..., Any], steps: Callable[..., Symbolic], *given: Any) -> Symbolic:
    """`steps` gets the operands in the type of the result, where they are not numbers."""
    arrays = iter(lifted(*[x for x in given if not np.isscalar(x)]))
    operands: list[Any] = [x if np.isscalar(x) else next(arrays) for x in given]
    form = _form_of(function, *map(_stand_in, operands))
    wide_index = next(x._kind.wide_index for x in operands if classes.is_scipy(x))
    converted = [cast(matrices.plain(x), form.dtype) if isinstance(x, Symbolic) else x for x in operands]
    return _as_form(steps(*converted), form, wide_index)


def _is_sparse(x: Any) -> bool:
    return isinstance(x, Symbolic) and x._spec.is_sparse


def _is_differentiated() -> bool:
    trace = current_trace.get()
    return trace is not None and trace.is_differentiated()


def _pruned(x: Symbolic) -> Symbolic:
    """SciPy drops the zeros that two sparse operands give. Under a gradient they stay, since they have one."""
    return apply("sparse.drop_zeros", x) if _is_sparse(x) and not _is_differentiated() else x


def _sum(ufunc: np.ufunc, x: Any, y: Any) -> Symbolic:
    if np.isscalar(x) or np.isscalar(y):
        # SciPy takes only 0.
        return x if np.isscalar(y) else y if ufunc is np.add else apply("neg", y)
    if (x if _is_sparse(y) else y).ndim == 0:
        raise NotLocal("SciPy adds no number but 0 to a sparse array; toarray() makes it dense")
    return _pruned(ufuncs.call(ufunc, x, y))


def _elementwise_product(x: Any, y: Any) -> Symbolic:
    if not (_is_sparse(x) and _is_sparse(y)):
        return ufuncs.call(np.multiply, x, y)
    if x.shape != y.shape:
        small, large = sorted((x, y), key=lambda each: np.prod(each.shape))
        return _pruned(apply("mul", large, apply("to_dense", small)))
    # On the union, because NaN or infinity times a zero that is not stored gives NaN.
    return _pruned(apply("mul", x, y, union=not _is_differentiated()))


def _matrix_product(x: Symbolic, y: Symbolic) -> Symbolic:
    return _pruned(ufuncs.call(np.matmul, x, y))


def _quotient(x: Symbolic, y: Any) -> Symbolic:
    return ufuncs.call(np.divide, *([apply("to_dense", x), apply("to_dense", y)] if _is_sparse(y) else [x, y]))


def _elementwise_power(x: Symbolic, exponent: Any) -> Symbolic:
    if type(exponent) in NUMBERS[:3] and exponent > 0:
        return ufuncs.call(np.power, x, exponent)
    return apply("sparse.with_values", x, ufuncs.call(np.power, apply("sparse.values", x), exponent))


def _is_number(x: Any) -> bool:
    return np.isscalar(x) or getattr(x, "shape", None) == ()


def operate(ufunc: np.ufunc, x: Any, y: Any) -> Symbolic:
    """One of Python's operators, where an operand is of one of SciPy's classes."""
    steps: Callable[..., Symbolic]
    # The step of an iterative solver, whose result is a vector whatever the classes.
    is_product_with_vector = ufunc is np.matmul and classes.is_plain(y) and getattr(y, "ndim", 0) == 1 and x.ndim == 2
    if ufunc not in _OPERATORS or is_product_with_vector:
        return ufuncs.call(ufunc, x, y)
    # Python asks the left operand first, and a dense one gives way.
    is_matrix = classes.is_matrix(x if classes.is_scipy(x) else y)
    if ufunc is np.matmul or (ufunc is np.multiply and is_matrix and not _is_number(x) and not _is_number(y)):
        steps = _matrix_product
    elif ufunc is np.power:
        steps = (lambda a, n: matrices.power(a, n, _matrix_product)) if is_matrix else _elementwise_power
    elif ufunc in (np.add, np.subtract):
        steps = partial(_sum, ufunc)
    else:
        steps = _elementwise_product if ufunc is np.multiply else _quotient
    return _computed(_OPERATORS[ufunc], steps, x, y)


_METHODS = {name: lambda x, y, name=name: getattr(x, name)(y) for name in ("multiply", "power")}


def multiply(x: Symbolic, y: Any) -> Symbolic:
    return _computed(_METHODS["multiply"], _elementwise_product, x, y)


def power(x: Symbolic, exponent: Any) -> Symbolic:
    return _computed(_METHODS["power"], _elementwise_power, x, exponent)


def reduced(x: Symbolic, result: Symbolic, axis: Any) -> Symbolic:
    """A sum or a mean along an axis of a matrix class keeps both dims."""
    if not classes.is_matrix(x) or result.ndim != 1:
        return result
    return matrices.as_matrix(reshaped(result, (len(result), 1) if np.ravel(axis)[0] % 2 else (1, len(result))))


def in_format(x: Symbolic, format: str) -> Symbolic:
    """As in SciPy, `x` itself if it has that format."""
    if str(classes.scipy_class(x)).startswith(format):
        return x
    if not classes.is_scipy(x):
        return apply("to_sparse" if format == "coo" else "to_sparse_csr", x)
    if format == "coo" and _shares_with_coo(_stand_in(x)):
        return classes.view_as(x, "to_sparse", format)
    result = apply("to_sparse" if format == "coo" or x.ndim == 1 else "to_sparse_csr", x)
    result._kind = x._kind._replace(form=classes.form_like(x, format))
    return result


@lru_cache(64)
def _shares_with_coo(stand_in: _StandIn) -> bool:
    """It depends on the format, and on SciPy's version."""
    made = stand_in.made()
    return np.shares_memory(made.data, made.tocoo().data)


@writes_back("to_sparse")
def _from_coo(base: Ref, part: Ref, sparse_dim: int | None) -> Ref:
    return base.graph.op("to_sparse_csr", part) if base.value.spec.layout is Layout.CSR else part
