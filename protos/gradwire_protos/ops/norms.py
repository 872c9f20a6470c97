"""Normalisations. Each also gives the moments that its gradient takes. `affine` is a weight and then a bias, if any."""

from collections.abc import Sequence
from math import prod

from gradwire_protos.ir.attributes import Params
from gradwire_protos.ir.spec import Layout, Shape, Spec
from gradwire_protos.limits import ATTRIBUTE_BOUND
from gradwire_protos.ops.common import reduced_dims, require, require_real_floating, single_or_wider
from gradwire_protos.ops.registry import op


def _check(x: Spec, eps: float, parameters: Sequence[Spec] = (), shape: Shape = (), most: int = 2) -> None:
    require_real_floating(x)
    require(abs(eps) < ATTRIBUTE_BOUND, f"eps is {eps}; expected a finite number")
    require(len(parameters) <= most, f"there are {len(parameters)} operands for each feature; expected at most {most}")
    for each in parameters:
        require_real_floating(each, "each weight, bias and moment")
        require(each.shape == shape, f"each weight, bias and moment must have shape {shape}")


@op("standardize", results=3, sparse=False)
def standardize(x: Spec, *, dim: Shape, eps: float = 1e-5) -> tuple[Spec, Spec, Spec]:
    """`(x - mean) / sqrt(variance + eps)`, the mean and the biased variance, which both keep their dims."""
    _check(x, eps)
    dims = reduced_dims(dim, x.ndim)
    moment = Spec(x.dtype, tuple(1 if d in dims else length for d, length in enumerate(x.shape)))
    return x, moment, moment


def _row_moment(x: Spec, rank: int) -> Spec:
    require(1 <= rank <= x.ndim, f"rank is {rank}; expected 1 to {x.ndim}")
    return Spec(single_or_wider(x.dtype), x.shape[:-rank] + (1,) * rank)


@op("layer_norm", results=3, saves=(1, 2), sparse=False)
def layer_norm(x: Spec, *affine: Spec, rank: int = 1, eps: float = 1e-5) -> tuple[Spec, Spec, Spec]:
    """Over the last `rank` dims. The moments are the mean and the reciprocal of the deviation."""
    moment = _row_moment(x, rank)
    _check(x, eps, affine, x.shape[-rank:])
    return x, moment, moment


@op("rms_norm", results=2, saves=(1,), sparse=False)
def rms_norm(x: Spec, *weight: Spec, rank: int = 1, eps: float = 1e-5) -> tuple[Spec, Spec]:
    """Over the last `rank` dims. The moment is the reciprocal of the root mean square."""
    moment = _row_moment(x, rank)
    _check(x, eps, weight, x.shape[-rank:], most=1)
    return x, moment


@op("group_norm", results=3, saves=(1, 2), sparse=False)
def group_norm(x: Spec, *affine: Spec, groups: int, eps: float = 1e-5) -> tuple[Spec, Spec, Spec]:
    """`x` is (batch, channels, ...). The moments are those of `layer_norm`, for each sample and group."""
    require(x.ndim > 1, "x must have a batch and channels")
    require(groups > 0 and x.shape[1] % groups == 0, f"groups is {groups}; expected a divisor of {x.shape[1]}")
    _check(x, eps, affine, x.shape[1:2])
    moment = Spec(single_or_wider(x.dtype), (x.shape[0], groups))
    return x, moment, moment


def _batch_norm_results(params: Params) -> int:
    return 5 if params["running"] and params["training"] else 3


@op("batch_norm", results=_batch_norm_results, saves=(1, 2), numbers=True, sparse=False)
def batch_norm(
    x: Spec, momentum: Spec, *others: Spec, running: bool = False, training: bool = True, eps: float = 1e-5
) -> tuple[Spec, ...]:
    """`x` is (batch, channels, ...). `others` is `affine`, and with `running` then the running mean and variance.

    In `training` it gives the batch's mean and reciprocal deviation, and then any running moments, moved towards
    the batch's. Otherwise it uses the running ones, and its own two are empty. Running moments have no gradient.
    """
    require(x.ndim > 1, "x must have a batch and channels")
    require(momentum.layout is Layout.SCALAR and not momentum.dtype.is_complex, "momentum must be a real number")
    _check(x, eps, others, x.shape[1:2], most=2 + 2 * running)
    require(len(others) >= 2 * running and (running or training), "it needs a running mean and variance")
    require(
        not (training and running) or prod(x.shape) != x.shape[1], "a running variance needs two values of a channel"
    )
    moment = Spec(single_or_wider(x.dtype), (x.shape[1] * training,))
    return x, moment, moment, *(others[-2:] if running and training else ())
