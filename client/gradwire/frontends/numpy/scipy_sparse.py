"""SciPy's sparse matrices and arrays."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import scipy.sparse

from gradwire.frontends.numpy.core import classes
from gradwire.frontends.numpy.core.sparse_forms import form_name
from gradwire.local import dense, readers
from gradwire.local.operand import Kind, Operand, SparseForm
from gradwire.local.pattern import Pattern
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.indices import coo_spec, csr_spec
from gradwire_protos.ir.spec import Layout, Spec


def _kind(matrix: Any) -> Kind:
    family = "matrix" if isinstance(matrix, scipy.sparse.spmatrix) else "array"
    return Kind(form=form_of(form_name(matrix.format, family)))


def coords_of(matrix: Any) -> tuple[Any, ...]:
    """SciPy has `coords` from version 1.13 on."""
    return getattr(matrix, "coords", None) or (matrix.row, matrix.col)


def to_operand(matrix: Any) -> Operand:
    kind = _kind(matrix)
    if matrix.format == "coo" or matrix.ndim != 2:
        matrix = matrix.tocoo()
        indices = np.stack(coords_of(matrix))
        values = readers.to_operand(matrix.data)
        spec = coo_spec(indices.shape, values.spec, tuple(map(int, matrix.shape)))
        kind = kind._replace(wide_index=indices.itemsize == 8)
        return Operand(spec, values.values, kind, Pattern.snapshot(spec.shape, (indices,)))
    if matrix.format != "csc":
        matrix = matrix.tocsr()
    kind = kind._replace(wide_index=matrix.indices.itemsize == 8)
    shape = tuple(map(int, matrix.shape[::-1] if matrix.format == "csc" else matrix.shape))
    # SciPy may leave spare room after the last entry.
    col, values = matrix.indices[: matrix.indptr[-1]], readers.to_operand(matrix.data[: matrix.indptr[-1]])
    spec = csr_spec(matrix.indptr.shape, col.shape, values.spec, shape)
    pattern = Pattern.snapshot(shape, (matrix.indptr, col))
    if matrix.format == "csr":
        return Operand(spec, values.values, kind, pattern)
    if not matrix.has_sorted_indices:
        # The transposed pattern is sorted, and will no longer show it.
        order_name = "listed" if pattern.count_distinct() < len(pattern) else "unsorted"
        kind = kind._replace(form=form_of(f"{classes.scipy_class(matrix)}:{order_name}"))
    pattern, order = pattern.transposed()
    return Operand(spec._replace(shape=pattern.shape), values.values[order], kind, pattern)


def _stamp(matrix: Any) -> Hashable | None:
    if matrix.format in ("csr", "csc"):
        parts = (matrix.data, matrix.indptr, matrix.indices)
    elif matrix.format == "coo":
        parts = (matrix.data, *coords_of(matrix))
    else:
        return None
    return matrix.shape, matrix.dtype, *map(dense.fingerprint, parts)


def _can_hold(spec: Spec, family: str) -> bool:
    if spec.dense_shape or spec.dtype in (dtypes.FLOAT16, dtypes.BFLOAT16):
        return False
    # Arrays of any rank came with SciPy 1.15, for COO only.
    has_any_rank = family == "array" and hasattr(scipy.sparse.coo_array, "tensordot")
    return spec.ndim == 2 or (has_any_rank and spec.ndim > 0 and spec.layout is Layout.COO)


def _build(result: Operand) -> Any:
    assert result.kind.form is not None and result.pattern is not None
    source_format, _, family = result.kind.form.name.partition(":")[0].partition("_")
    if not _can_hold(result.spec, family):
        return None
    index = [part.astype(result.pattern.index_type(result.kind.wide_index).storage) for part in result.pattern.index]
    if result.spec.layout is Layout.COO:
        matrix = getattr(scipy.sparse, f"coo_{family}")((result.values, tuple(index[0])), shape=result.spec.shape)
        # Only COO has vectors on the wire.
        matrix = matrix.tocsr() if source_format == "csr" and result.spec.ndim == 1 else matrix
    else:
        matrix = getattr(scipy.sparse, f"csr_{family}")((result.values, index[1], index[0]), shape=result.spec.shape)
        matrix = matrix.tocsc() if source_format == "csc" else matrix
    matrix.has_canonical_format = True
    return matrix


def form_of(name: str) -> SparseForm:
    """core/sparse_forms.py explains the name."""
    return SparseForm(name, _build)


READER = readers.Reader(to_operand, _stamp, kind=_kind)
