"""What an `np.matrix` does in its own way. SciPy's matrix classes give one for a dense result, such as a row sum."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradwire.frontends.numpy import ufuncs
from gradwire.frontends.numpy.core import classes
from gradwire.frontends.numpy.core.options import refusal
from gradwire.frontends.numpy.core.primitives import lifted
from gradwire.frontends.numpy.standard import linalg, manipulation, subscripts
from gradwire.graph.symbolic import NotLocal, Symbolic
from gradwire.local import trees
from gradwire_protos.errors import InvalidArgument

# NumPy's functions and methods, by what they give for a matrix. Any other is refused.
_REDUCING = "all amax amin any argmax argmin max mean min prod ptp std sum var"
_KEEPING = """argsort around clip concatenate copy cumprod cumsum dot empty_like full_like hstack imag nan_to_num
    ones_like real repeat reshape round sort squeeze swapaxes take transpose vstack zeros_like"""
_PLAIN = """allclose array_equal count_nonzero diag flatnonzero iscomplexobj isrealobj linalg.norm ndim nonzero outer
    ravel result_type shape size trace where"""


def plain(x: Any) -> Any:
    """What `.A` gives: the same memory as an ordinary array."""
    if not classes.is_dense_matrix(x):
        return x
    return x._alias(x._kind._replace(is_matrix=False)) if isinstance(x, Symbolic) else np.asarray(x)


def as_matrix(x: Symbolic) -> Symbolic:
    """A vector becomes a row."""
    if x.ndim != 2:
        lengths = [length for length in x.shape if length != 1 or x.ndim < 2]
        if len(lengths) > 2:
            raise InvalidArgument(f"a matrix has two dims, but this result has shape {x.shape}; write .A for an array")
        x = manipulation.reshape(x, (1, 1, *lengths)[-2:])
    return x._alias(x._kind._replace(is_matrix=True))


def like(source: Any, result: Symbolic) -> Symbolic:
    return as_matrix(result) if classes.is_dense_matrix(source) else result


def power(x: Symbolic, exponent: Any, multiply: Callable[[Symbolic, Symbolic], Symbolic]) -> Symbolic:
    if x.shape[0] != x.shape[1] or not isinstance(exponent, int | np.integer) or exponent < 1:
        raise InvalidArgument(
            "** on a matrix class is the matrix power, which takes a square matrix and an integer of 1 or more; "
            "np.power and .power() are elementwise"
        )
    return x._copy() if exponent == 1 else linalg.power_by_squaring(x, int(exponent), multiply)


def operate(ufunc: np.ufunc, x: Any, y: Any) -> Symbolic:
    """One of Python's operators, where an operand is a matrix and none is sparse."""
    if ufunc is np.power and classes.is_dense_matrix(x):
        return as_matrix(power(lifted(plain(x), y)[0], y, lambda a, b: ufuncs.call(np.matmul, a, b)))
    if ufunc is not np.multiply:
        return as_matrix(ufuncs.call(ufunc, plain(x), plain(y)))
    # It is `np.dot`, to which even a Python number has a type of its own.
    a, b = lifted(*[np.asarray(each) if np.isscalar(each) else plain(each) for each in (x, y)])
    if not a.ndim or np.isscalar(y) or b._is_scalar:
        return as_matrix(ufuncs.call(ufunc, a, b))
    return as_matrix(ufuncs.call(np.matmul, a, as_matrix(b) if b.ndim < 2 else b))


def check_unambiguous(ufunc: np.ufunc, method: str, operands: Sequence[Any], options: Any) -> None:
    """`ndarray * matrix` arrives as a call of `np.multiply`, which is elementwise if the caller wrote it."""
    is_product = ufunc is np.multiply and method == "__call__" and not options
    if is_product and type(operands[0]) is np.ndarray and operands[0].ndim and classes.is_dense_matrix(operands[1]):
        raise NotLocal("a local array times an np.matrix is ambiguous; write a @ m, or a * m.A to go value by value")


def read(x: Symbolic, key: Any) -> Symbolic:
    found = subscripts.read(plain(x), key)
    if not found.ndim:
        return found
    is_column = found.ndim == 1 and isinstance(key, tuple) and len(key) > 1 and np.isscalar(key[1])
    return as_matrix(manipulation.expand_dims(found, 1) if is_column else found)


def write(x: Symbolic, key: Any, value: Any) -> None:
    part = read(x, key)
    # A column has two dims here, and one in the array.
    target, key = (part, ...) if part._cell is x._cell else (x, key)
    subscripts.write(plain(target), key, plain(value))


def call(label: str, name: str, run: Callable[..., Any], args: list[Any], options: dict[str, Any]) -> Any:
    """`run` is NumPy's function of this name, for ordinary arrays. `label` is what errors call it."""
    is_method = label.startswith("the method")
    is_kept = name in _KEEPING.split() or (is_method and name in ("ravel", "diagonal", "trace"))
    is_reduced = name in _REDUCING.split() and classes.is_dense_matrix(args[0])
    if not (is_kept or is_reduced or name in _PLAIN.split()):
        raise refusal(f"{label} of an np.matrix, whose .A is an ordinary array,")
    out, (args, options) = options.get("out"), trees.map_leaves(plain, (args, options))
    is_along_axis = is_reduced and options.get("axis") is not None
    result = run(args, options | {"keepdims": True} if is_along_axis else options)
    return out if out is not None else as_matrix(result) if is_kept or is_along_axis else result
