"""Reductions and scans of dense tensors."""

import math
from typing import Literal

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.dtypes import DType
from gradwire_protos.ir.op import LINEAR
from gradwire_protos.ir.spec import Shape, Spec
from gradwire_protos.limits import ATTRIBUTE_BOUND
from gradwire_protos.ops.common import reduced_dims, reduced_shape, require, require_real, wrap_dim
from gradwire_protos.ops.reductions import softmax, total
from gradwire_protos.ops.registry import along_dims, reduction

Interpolation = Literal["linear", "lower", "higher", "nearest", "midpoint"]

along_dims("softmax", kernel="softmax", sparse=False)(softmax)
reduction("prod", sparse=False)(total)


def _require_values(x: Spec, dim: Shape) -> None:
    require(all(x.shape[d] for d in reduced_dims(dim, x.ndim)), "a reduced dim is empty, so there is no extreme")


@reduction("amax", doc="The largest value over `dim`, or over everything. Ties share the gradient.", sparse=False)
@reduction("amin", doc="The smallest value over `dim`, or over everything. Ties share the gradient.", sparse=False)
def extreme(x: Spec, *, dim: Shape, keepdim: bool = False) -> Spec:
    require_real(x)
    _require_values(x, dim)
    return Spec(x.dtype, reduced_shape(x, dim, keepdim))


@reduction(
    "argmax", doc="The first position of the largest value, counted row-major within the reduced dims.", sparse=False
)
@reduction(
    "argmin", doc="The first position of the smallest value, counted row-major within the reduced dims.", sparse=False
)
def position_of_extreme(x: Spec, *, dim: Shape, keepdim: bool = False) -> Spec:
    return extreme(x, dim=dim, keepdim=keepdim).with_dtype(dtypes.INT64)


@reduction("any", doc="Whether any value over `dim`, or at all, is not zero.", sparse=False)
@reduction("all", doc="Whether no value over `dim`, or at all, is zero.", sparse=False)
def truth(x: Spec, *, dim: Shape, keepdim: bool = False) -> Spec:
    return Spec(dtypes.BOOL, reduced_shape(x, dim, keepdim))


@reduction("logsumexp", doc="`log(sum(exp(x)))` over `dim`, or over everything, without overflow.", sparse=False)
def logsumexp(x: Spec, *, dim: Shape, keepdim: bool = False) -> Spec:
    require_real(x)
    return Spec(dtypes.inexact(x.dtype), reduced_shape(x, dim, keepdim))


def _magnitude_type(x: Spec) -> DType:
    return dtypes.real_of(dtypes.inexact(x.dtype))


@reduction("var", "std", sparse=False)
def spread(x: Spec, *, dim: Shape, keepdim: bool = False, correction: float = 1.0) -> Spec:
    require(math.isfinite(correction), f"correction is {correction}; expected a finite number")
    return Spec(_magnitude_type(x), reduced_shape(x, dim, keepdim))


@reduction("vector_norm", sparse=False)
def vector_norm(x: Spec, *, p: float = 2.0, dim: Shape, keepdim: bool = False) -> Spec:
    require(
        not math.isnan(p) and (abs(p) < ATTRIBUTE_BOUND or math.isinf(p)),
        f"p is {p}; expected a float32 number, or inf",
    )
    if p < 0:
        _require_values(x, dim)
    return Spec(_magnitude_type(x), reduced_shape(x, dim, keepdim))


@reduction("quantile", "nanquantile", numbers=True, sparse=False)
def quantile(x: Spec, q: Spec, *, dim: Shape, keepdim: bool = False, interpolation: Interpolation = "linear") -> Spec:
    require_real(x)
    require_real(q, "q")
    return Spec(dtypes.inexact(x.dtype), q.shape + reduced_shape(x, dim, keepdim))


@along_dims("cumsum", kernel="cumsum", reads=LINEAR, sparse=False)
@along_dims("cumprod", sparse=False)
def scan(x: Spec, *, dim: int) -> Spec:
    wrap_dim(dim, x.ndim)
    return x if x.dtype.is_inexact else x.with_dtype(dtypes.INT64)
