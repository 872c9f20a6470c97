"""The parts of COO and CSR tensors, and the checks that they pass before anything indexes with them."""

from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.spec import Layout, Shape, Spec, check_spec

Array = NDArray[Any]
# (indices,) for COO, (crow, col) for CSR, and empty for a dense tensor.
Index = tuple[Array, ...]


def crow_length(shape: Shape) -> int:
    return prod(shape[:-2]) * (shape[-2] + 1)


def index_shapes(spec: Spec) -> tuple[Shape, ...]:
    nnz = spec.nnz or 0
    if spec.layout is Layout.COO:
        return ((spec.sparse_dim, nnz),)
    return ((crow_length(spec.shape),), (nnz,)) if spec.layout is Layout.CSR else ()


def narrowest_index_type(sparse_shape: Shape, nnz: int) -> dtypes.DType:
    return dtypes.INT32 if max((nnz, *sparse_shape)) < 2**31 else dtypes.INT64


def coo_spec(indices: Shape, values: Spec, shape: Shape) -> Spec:
    """The COO tensor that parts of these shapes make, if they fit together."""
    if len(indices) != 2:
        raise InvalidArgument(f"indices has shape {indices}; expected (sparse dims, nnz)")
    spec = check_spec(Spec(values.dtype, shape, Layout.COO, indices[0], indices[1], listed=True))
    if values.shape != spec.values_shape:
        raise InvalidArgument(
            f"values has shape {values.shape}; expected {spec.values_shape} "
            f"for indices of shape {indices} and a tensor of shape {shape}"
        )
    return spec


def csr_spec(crow: Shape, col: Shape, values: Spec, shape: Shape) -> Spec:
    """The CSR tensor that parts of these shapes make, if they fit together."""
    if len(col) != 1 or values.shape != col:
        raise InvalidArgument(f"col has shape {col} and values {values.shape}; expected (nnz,) for both")
    spec = check_spec(Spec(values.dtype, shape, Layout.CSR, len(shape), col[0], listed=True))
    if crow != (crow_length(shape),):
        raise InvalidArgument(f"crow has shape {crow}; expected ({crow_length(shape)},) for shape {shape}")
    return spec


def check_index(index: Index, sparse_shape: Shape) -> None:
    """Checks the contents of index arrays whose shapes are known to be right."""
    if len(index) == 1:
        for dim, (row, length) in enumerate(zip(index[0], sparse_shape, strict=True)):
            _check_range(row, length, f"indices[{dim}]")
    else:
        crow, col = index
        _check_offsets(crow.reshape(-1, sparse_shape[-2] + 1), len(col))
        _check_range(col, sparse_shape[-1], "col")


def _check_range(positions: Array, length: int, name: str) -> None:
    if positions.size and (positions.min() < 0 or int(positions.max()) >= length):
        entry = int(np.argmax((positions < 0) | (positions.astype(np.uint64) >= np.uint64(length))))
        raise InvalidArgument(
            f"{name} holds {positions[entry]} at entry {entry}, out of range for a dim of length {length}"
        )


def _check_offsets(crow: Array, nnz: int) -> None:
    if crow[:, 0].any():
        raise InvalidArgument(f"crow starts at {crow[:, 0][crow[:, 0] != 0][0]}; expected 0")
    falls = crow[:, 1:] < crow[:, :-1]
    if falls.any():
        batch, row = np.argwhere(falls)[0]
        raise InvalidArgument(
            f"crow falls from {crow[batch, row]} to {crow[batch, row + 1]} at row {row}; it must not decrease"
        )
    # Summed as floats, which cannot wrap round to the right total.
    total = crow[:, -1].sum(dtype=np.float64)
    if total != nnz:
        raise InvalidArgument(f"crow counts {total:.0f} entries, but col has {nnz}")
