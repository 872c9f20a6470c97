"""Random numbers. Each op is a pure function of its seed, so a replay draws the same ones.

The seed is an operand, so that a training step is the same program every time.
"""

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.dtypes import DType
from gradwire_protos.ir.spec import Shape, Spec
from gradwire_protos.ops.common import broadcast, common_type, require, require_real_floating, require_seed
from gradwire_protos.ops.registry import op, pointwise


@op("random.uniform", "random.normal", numbers=True, sparse=False, differentiable=False)
def floats(seed: Spec, *, shape: Shape, dtype: DType = dtypes.FLOAT32) -> Spec:
    """Uniform on [0, 1), or standard normal."""
    require_seed(seed)
    require(dtype.is_inexact, f"dtype is {dtype}; expected a floating one")
    return Spec(dtype, shape)


@op("random.integers", numbers=True, sparse=False, differentiable=False)
def integers(seed: Spec, *, shape: Shape, low: int = 0, high: int) -> Spec:
    require_seed(seed)
    require(low < high, f"low is {low}; expected less than high, which is {high}")
    return Spec(dtypes.INT64, shape)


@op("random.permutation", numbers=True, sparse=False, differentiable=False)
def permutation(seed: Spec, *, length: int) -> Spec:
    require_seed(seed)
    return Spec(dtypes.INT64, (length,))


@op("random.bernoulli", numbers=True, sparse=False, differentiable=False)
def bernoulli(seed: Spec, chance: Spec, *, shape: Shape, dtype: DType = dtypes.BOOL) -> Spec:
    """Ones with the given chance, and zeros."""
    require_seed(seed)
    require_real_floating(chance, "chance")
    require(chance.shape in ((), shape), f"chance must be one number, or of shape {shape}")
    return Spec(dtype, shape)


def _over_parameters(**parameters: Spec) -> Spec:
    for name, spec in parameters.items():
        require_real_floating(spec, name)
    return Spec(common_type(*parameters.values()), broadcast(*[spec.shape for spec in parameters.values()]))


@op("random.gamma", numbers=True, sparse=False, differentiable=False)
def gamma(seed: Spec, concentration: Spec) -> Spec:
    """With a scale of 1, and no smaller than the type's least normal number."""
    require_seed(seed)
    return _over_parameters(concentration=concentration)


@op("random.poisson", numbers=True, sparse=False, differentiable=False)
def poisson(seed: Spec, rate: Spec) -> Spec:
    require_seed(seed)
    return _over_parameters(rate=rate)


@op("random.binomial", numbers=True, sparse=False, differentiable=False)
def binomial(seed: Spec, count: Spec, chance: Spec) -> Spec:
    require_seed(seed)
    return _over_parameters(count=count, chance=chance)


@pointwise("gamma_slope", sparse=False, differentiable=False)
def gamma_slope(concentration: Spec, drawn: Spec) -> Spec:
    """How a gamma draw moves with its concentration, if it keeps its quantile."""
    return _over_parameters(concentration=concentration, drawn=drawn)


@pointwise("dirichlet_slope", sparse=False, differentiable=False)
def dirichlet_slope(drawn: Spec, concentration: Spec, total: Spec) -> Spec:
    """The same for one share of a Dirichlet draw, divided by `1 - drawn`. `total` is that of all concentrations."""
    return _over_parameters(drawn=drawn, concentration=concentration, total=total)


@op("dropout", results=2, numbers=True, sparse=False)
def dropout(x: Spec, seed: Spec, *, p: float) -> tuple[Spec, Spec]:
    """`x` with each value zeroed by the chance `p` and the others scaled up to match, and the mask of those others."""
    require_real_floating(x)
    require_seed(seed)
    require(0 < p < 1, f"p is {p}; expected more than 0 and less than 1")
    return Spec(x.dtype, x.shape), Spec(dtypes.BOOL, x.shape)
