"""Making masks, combining them, and choosing by them."""

from collections.abc import Callable
from functools import lru_cache, partial
from operator import mul

import torch
from torch import Tensor

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.dtypes import DType, Number
from gradwire_protos.ir.spec import Layout, Spec
from gradwire_protos.ops.common import common_type
from gradwire_server.kernels.registry import Context, Halves, kernel
from gradwire_server.kernels.usage import Form, Sizes, Use, always, elements, one_pass
from gradwire_server.sparse.tensor import Value, map_values
from gradwire_server.torch_types import TORCH, cast, movable, workable, working_type


@kernel("isnan", promotes=False, usage=one_pass(casts=0))
def isnan(context: Context, x: Value) -> Value:
    return map_values(x, Tensor.isnan)


def _where_use(sizes: Sizes) -> Use:
    condition, *choices = sizes.operands
    casts = sum([sizes.of(x) for x in choices if x.dtype is not sizes.dtype])
    widened = 0 if sizes.dtype.is_inexact else sizes.casts(*choices, sizes.results[0])
    return Use(kept=condition.values_bytes, form=Form.ONE_PASS, casts=casts + widened)


@kernel("where", promotes=False, usage=_where_use, halves=Halves.ALWAYS, in_place=always)
def where(context: Context, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    dtype = TORCH[context.result.dtype]
    return torch.where(condition.bool(), movable(cast(x, dtype)), movable(cast(y, dtype)), out=context.out)


@lru_cache(1024)
def _compared_type(operands: tuple[Spec, ...]) -> DType:
    dtype = common_type(*operands)
    if dtype in dtypes.DEFAULTS:
        return dtypes.DEFAULTS[dtype][True]
    # Narrowed to the tensor's type, 300 would equal 44.
    has_number = any(spec.layout is Layout.SCALAR or not spec.shape for spec in operands)
    return dtypes.INT64 if has_number and not dtype.is_inexact else dtype


def _compare(function: Callable[..., Tensor], context: Context, x: Tensor | Number, y: Tensor | Number) -> Tensor:
    dtype = TORCH[_compared_type(context.operands)]
    operands = context.tensor(x, dtype), context.tensor(y, dtype)
    return function(*(operands if dtype.is_floating_point else map(workable, operands)))


def _comparison_use(sizes: Sizes) -> Use:
    common = TORCH[_compared_type(sizes.operands)]
    working = common if common.is_floating_point else working_type(common)
    per_element = [
        common.itemsize * (TORCH[x.dtype] != common) + working.itemsize * (working != common) for x in sizes.operands
    ]
    return Use(form=Form.ONE_PASS, casts=sum(map(mul, map(elements, sizes.operands), per_element)))


def _apply(function: Callable[..., Tensor], context: Context, *operands: Tensor) -> Tensor:
    return function(*operands, out=context.out)


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    kernel(_name, promotes=False, usage=_comparison_use, takes_numbers=True)(partial(_compare, getattr(torch, _name)))
for _name in ("bitwise_and", "bitwise_or", "bitwise_not"):
    kernel(_name, usage=one_pass(), in_place=always)(partial(_apply, getattr(torch, _name)))
