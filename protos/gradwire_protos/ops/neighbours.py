"""A sparse product that combines each row's terms by something other than their sum."""

from typing import Literal

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.spec import Spec
from gradwire_protos.ops.common import arithmetic_type, require, require_dense, require_real, require_sparse
from gradwire_protos.ops.products import product_shape
from gradwire_protos.ops.registry import op


@op("sparse.mm_reduce")
def mm_reduce(a: Spec, b: Spec, *, reduce: Literal["mean", "amax", "amin"]) -> Spec:
    """Only stored entries give terms, and a row without any gives zeros. The first of tied terms gets the gradient."""
    require_sparse(a, "a")
    require_dense(b, "b")
    require(a.ndim == 2 and b.ndim <= 2, f"with reduce={reduce!r}, a must be a matrix, and b a matrix or a vector")
    shape, dtype = product_shape(a, b), arithmetic_type(a, b)
    if reduce == "mean":
        return Spec(dtypes.inexact(dtype), shape)
    require_real(a, "a")
    require_real(b, "b")
    return Spec(dtype, shape)
