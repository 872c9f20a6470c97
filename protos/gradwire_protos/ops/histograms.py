"""What a histogram needs besides searching and adding up."""

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.dtypes import Category, DType
from gradwire_protos.ir.spec import Spec
from gradwire_protos.ops.common import require
from gradwire_protos.ops.registry import op


@op("bin_edges", numbers=True, sparse=False, differentiable=False)
def bin_edges(low: Spec, high: Spec, *, bins: int, dtype: DType = dtypes.FLOAT32) -> Spec:
    """The edges of equal bins, rounded as by torch's `linspace`, since that decides where a value on one goes."""
    for name, end in (("low", low), ("high", high)):
        require(end.dtype.category is Category.FLOAT and not end.shape, f"{name} must be one real floating number")
    require(bins > 0, f"bins is {bins}; expected 1 or more")
    require(dtype.category is Category.FLOAT, f"dtype is {dtype}; expected a real floating one")
    return Spec(dtype, (bins + 1,))
