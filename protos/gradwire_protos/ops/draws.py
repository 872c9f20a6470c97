"""Random numbers. Each op is a pure function of its seed, so a replay draws the same ones.

The seed is an operand, so that a training step is the same program every time.
"""

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.dtypes import Category, DType
from gradwire_protos.ir.spec import Shape, Spec
from gradwire_protos.ops.common import require
from gradwire_protos.ops.registry import op


def _require_seed(seed: Spec) -> None:
    require(seed.dtype in (dtypes.INT32, dtypes.INT64) and not seed.shape, "seed must be one int32 or int64")


@op("random.uniform", "random.normal", numbers=True, sparse=False, differentiable=False)
def floats(seed: Spec, *, shape: Shape, dtype: DType = dtypes.FLOAT32) -> Spec:
    """Uniform on [0, 1), or standard normal."""
    _require_seed(seed)
    require(dtype.is_inexact, f"dtype is {dtype}; expected a floating one")
    return Spec(dtype, shape)


@op("random.integers", numbers=True, sparse=False, differentiable=False)
def integers(seed: Spec, *, shape: Shape, low: int = 0, high: int) -> Spec:
    _require_seed(seed)
    require(low < high, f"low is {low}; expected less than high, which is {high}")
    return Spec(dtypes.INT64, shape)


@op("random.permutation", numbers=True, sparse=False, differentiable=False)
def permutation(seed: Spec, *, length: int) -> Spec:
    _require_seed(seed)
    return Spec(dtypes.INT64, (length,))


@op("random.bernoulli", numbers=True, sparse=False, differentiable=False)
def bernoulli(seed: Spec, chance: Spec, *, shape: Shape, dtype: DType = dtypes.BOOL) -> Spec:
    """Ones with the given chance, and zeros."""
    _require_seed(seed)
    require(chance.dtype.category is Category.FLOAT, "chance must be real and floating")
    require(chance.shape in ((), shape), f"chance must be one number, or of shape {shape}")
    return Spec(dtype, shape)
