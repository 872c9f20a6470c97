"""uint64 as int64. The server computes on uint64 only up to 2^63 - 1."""

from gradwire.frontends.numpy.core.primitives import apply, cast
from gradwire.graph.symbolic import Symbolic
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.dtypes import DType

_SIGN_BIT = -(2**63)


def summable(x: Symbolic) -> Symbolic:
    """uint64 as int64, whose sums and products have the same bits. Other types stay as they are."""
    return cast(x, dtypes.INT64) if x._spec.dtype is dtypes.UINT64 else x


def comparable(x: Symbolic) -> Symbolic:
    """uint64 as int64 in the same order, which flipping the top bit keeps. Other types stay as they are."""
    return apply("bitwise_xor", summable(x), _SIGN_BIT) if x._spec.dtype is dtypes.UINT64 else x


def from_comparable(x: Symbolic, dtype: DType) -> Symbolic:
    return cast(apply("bitwise_xor", x, _SIGN_BIT) if dtype is dtypes.UINT64 else x, dtype)
