"""From whatever a caller passes to operands, and from results back to the caller's kind of tensor."""

import sys
from typing import Any

import numpy as np

from gradwire.containers import Coo, Csr, SparseContainer
from gradwire.frontends.numpy import numpy_dense
from gradwire.graph.symbolic import Symbolic
from gradwire.local import dense
from gradwire.local.operand import Kind, Operand, is_torch
from gradwire.local.torch_modes import not_compiled
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.dtypes import Number
from gradwire_protos.ir.spec import Layout, Spec


def _is_scipy(value: object) -> bool:
    scipy_sparse = sys.modules.get("scipy.sparse")
    return scipy_sparse is not None and bool(scipy_sparse.issparse(value))


def is_tensor(value: object) -> bool:
    return isinstance(value, np.ndarray | SparseContainer | Symbolic) or is_torch(value) or _is_scipy(value)


def number_operand(number: Number) -> Operand:
    dtype = dtypes.of_number(number)
    return Operand(Spec(dtype, (), Layout.SCALAR), np.array(number, dtype.storage))


def to_operand(value: Any) -> Operand:
    if is_torch(value):
        if value.layout is dense.torch_library().torch.strided:
            return dense.to_operand(value)
        from gradwire.frontends.torch import torch_sparse

        return torch_sparse.to_operand(value)
    if isinstance(value, Operand):
        return value
    if isinstance(value, Symbolic | SparseContainer):
        return value._to_operand()
    if _is_scipy(value):
        from gradwire.frontends.numpy import scipy_sparse

        return scipy_sparse.to_operand(value)
    return dense.to_operand(value)


@not_compiled
def spec_of(value: Any) -> Spec:
    if isinstance(value, Symbolic):
        return value._spec
    return value._read_spec() if isinstance(value, SparseContainer) else to_operand(value).spec


def to_caller(result: Operand, kind: Kind) -> Any:
    """A result, whose values are in the library of `kind` already, as that kind of caller expects it."""
    values, pattern = result.values, result.pattern
    if kind.device is None:
        values = numpy_dense.from_host(values, result.spec.dtype)
    if pattern is None:
        return values
    result = Operand(result.spec, values, kind, pattern)
    index_type = pattern.index_type(kind.wide_index)
    if kind.device is None:
        index = [part.astype(index_type.storage) for part in pattern.index]
        if kind.form not in (None, "container"):
            from gradwire.frontends.numpy import scipy_sparse

            if scipy_sparse.can_hold(result):
                return scipy_sparse.from_operand(result, index)
    elif kind.form == "container":
        index = [dense.torch_library().copy_of(part, index_type, kind.device) for part in pattern.index]
    else:
        from gradwire.frontends.torch import torch_sparse

        return torch_sparse.from_operand(result)
    if pattern.layout is Layout.COO:
        return Coo(index[0], values, result.spec.shape)
    return Csr(index[0], index[1], values, result.spec.shape)
