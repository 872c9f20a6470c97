"""Ops that combine values along dims."""

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.dtypes import Category, DType
from gradwire_protos.ir.op import LINEAR, Entries
from gradwire_protos.ir.spec import Shape, Spec
from gradwire_protos.ops.common import reduced_shape, require, require_real, require_sparse, wrap_dim
from gradwire_protos.ops.registry import along_dims, op, reduction


@reduction("sum", reads=LINEAR)
@reduction("nansum", sparse=False)
def total(x: Spec, *, dim: Shape, keepdim: bool = False) -> Spec:
    return Spec(x.dtype if x.dtype.is_inexact else dtypes.INT64, reduced_shape(x, dim, keepdim))


@reduction("mean", reads=LINEAR, sparse=False)
@reduction("nanmean", sparse=False)
def mean(x: Spec, *, dim: Shape, keepdim: bool = False) -> Spec:
    return Spec(dtypes.inexact(x.dtype), reduced_shape(x, dim, keepdim))


@op("norm")
def norm(x: Spec, *, p: float = 2.0) -> Spec:
    require(p >= 1, f"p is {p}; expected at least 1, or inf")
    return Spec(dtypes.real_of(dtypes.inexact(x.dtype)), ())


@along_dims("log_softmax", sparse=False)
def softmax(x: Spec, *, dim: int) -> Spec:
    require_real(x)
    wrap_dim(dim, x.ndim)
    return x.with_dtype(dtypes.inexact(x.dtype))


@op("sparse.softmax", entries=Entries.KEPT)
def sparse_softmax(x: Spec, *, dim: int) -> Spec:
    require_sparse(x, "x")
    return softmax(x, dim=dim)


def median_type(x: Spec, dtype: DType | None) -> DType:
    require_real(x)
    dtype = dtype or x.dtype
    holds_x = not dtype.is_inexact and dtypes.promote(x.dtype, dtype) is dtype
    require(dtype.category is Category.FLOAT or holds_x, f"dtype is {dtype}; expected a float, or to hold any x")
    return dtype


@reduction(
    "nanmedian",
    reads=LINEAR,
    saves=(1,),
    saving_params={"return_indices": True},
    results=lambda params: 1 + params["return_indices"],
    sparse=False,
)
def nanmedian(
    x: Spec,
    *,
    dim: Shape,
    keepdim: bool = False,
    mode: str = "avg",
    dtype: DType | None = None,
    return_indices: bool = False,
) -> tuple[Spec, ...]:
    dtype = median_type(x, dtype)
    require(mode in ("avg", "min"), f"mode is {mode!r}; expected 'avg' or 'min'")
    shape = reduced_shape(x, dim, keepdim)
    has_empty_slice = 0 in x.shape and 0 not in shape
    require(x.dtype.is_inexact or not has_empty_slice, "x has an empty slice, and integers have no NaN for it")
    values = Spec(dtype, shape)
    return (values, Spec(dtypes.INT64, (*shape, 2))) if return_indices else (values,)
