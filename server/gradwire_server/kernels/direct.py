"""The kernels of the ops whose record names one function of torch's."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

from gradwire_protos.ir import dtypes
from gradwire_protos.ops import OPS
from gradwire_server.kernels.registry import Context, kernel
from gradwire_server.sparse.tensor import Value, map_values
from gradwire_server.torch_types import TORCH, cast, workable, working_type


def _call(function: Callable[..., Tensor], context: Context, x: Value, *others: Tensor, **params: Any) -> Value:
    """Operands are cast to the result's working type, but those of a predicate keep their own."""
    dtype = context.result.dtype
    prepare = workable if dtype is dtypes.BOOL else partial(cast, dtype=working_type(TORCH[dtype]))
    return map_values(x, lambda values: function(prepare(values), *map(prepare, others), **params))


for _op in OPS.values():
    if _op.kernel:
        kernel(_op.name, promotes=False, workspace=0.5)(partial(_call, attrgetter(_op.kernel)(torch)))
