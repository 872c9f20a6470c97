"""What NumPy's solves and decompositions share: their checks, their types, and recording their ops."""

from typing import Any

import numpy as np

from gradwire.frontends.numpy.core.primitives import (
    ArrayLike,
    apply,
    arange,
    as_result,
    cast,
    lifted,
    reshaped,
    type_of,
)
from gradwire.graph import waiting
from gradwire.graph.refs import Cell
from gradwire.graph.symbolic import Symbolic
from gradwire.graph.watching import CellWatcher, current_watcher
from gradwire.runtime import transfers
from gradwire.transforms import eager
from gradwire_protos.errors import LinAlgError
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.dtypes import DType

_CAN_FAIL = frozenset(("solve", "cholesky", "eigh", "eig", "svd", "pinv", "lstsq"))


def require_matrices(a: Symbolic) -> None:
    if a.ndim < 2:
        raise LinAlgError(f"an array of shape {a.shape} holds no matrix; expected at least two dims")


def require_square(a: Symbolic) -> None:
    require_matrices(a)
    if a.shape[-1] != a.shape[-2]:
        raise LinAlgError(f"the last two dims of shape {a.shape} must be square")


def in_double(*arguments: ArrayLike) -> tuple[list[Symbolic], DType]:
    """The arguments in double precision, in which NumPy computes, and the real type to round the results to."""
    arrays = lifted(*arguments)
    types = [x._spec.dtype if x._spec.dtype.is_inexact else dtypes.FLOAT64 for x in arrays]
    if any(dtype.itemsize < 4 for dtype in types):
        raise TypeError(f"linalg takes no half types, but the types are {[str(type_of(x)) for x in arrays]}")
    working = dtypes.COMPLEX128 if any(dtype.is_complex for dtype in types) else dtypes.FLOAT64
    is_single = all(dtypes.real_of(dtype) is dtypes.FLOAT32 for dtype in types)
    return [cast(x, working) for x in arrays], dtypes.FLOAT32 if is_single else dtypes.FLOAT64


def matrices(x: ArrayLike, *, square: bool = False) -> tuple[Symbolic, DType]:
    (a,), precision = in_double(x)
    (require_square if square else require_matrices)(a)
    return a, precision


def has_nonzero(x: Symbolic) -> bool | None:
    """Costs a round trip, even in a traced function. None if `x` cannot be read yet, as in a loop's body."""
    found = apply("any", x)
    if isinstance(current_watcher.get(), CellWatcher) or not (ref := eager.on_server(found._ref())):
        return None
    return bool(eager.outside_traces(lambda: transfers.get(found._of(Cell(ref), found._kind))))


def run(name: str, *operands: ArrayLike, **attributes: Any) -> tuple[Symbolic, ...]:
    found: Any = apply(f"linalg.{name}", *operands, **attributes)
    results = found if isinstance(found, tuple) else (found,)
    is_caught = name in _CAN_FAIL and (waiting.must_raise_at_once() or waiting.is_caught_within_transform())
    if is_caught and has_nonzero(results[0]) is None:
        waiting.refuse_handler(name)
    return results


def rounded(x: Symbolic, precision: DType) -> Symbolic:
    """A result as NumPy gives it: in this precision, and in row-major order."""
    dtype = dtypes.complex_of(precision) if x._spec.dtype.is_complex else precision
    return as_result(cast(x, dtype)._row_major_copy())


def adjoint(a: Symbolic) -> Symbolic:
    turned = apply("transpose", a, dim0=-2, dim1=-1)
    return apply("conj", turned) if a._spec.dtype.is_complex else turned


def identity_like(a: Symbolic) -> Symbolic:
    """One identity matrix, which broadcasts over the batch of `a`."""
    positions = arange(a.shape[-1], a)
    return cast(apply("eq", reshaped(positions, (a.shape[-1], 1)), positions), a._spec.dtype)


def default_rtol(a: Symbolic, precision: DType) -> float:
    """Below this fraction of the largest, a singular value is rounding noise."""
    return max(a.shape[-2:]) * float(np.finfo(precision.storage).eps)
