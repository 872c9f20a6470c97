"""The loss of connectionist temporal classification.

What torch calls its gradient is that of the scores before a `log_softmax`, and no derivative of the loss. So it is an
op of its own, and neither op is differentiable.
"""

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.spec import Spec
from gradwire_protos.ops.common import require, require_real_floating
from gradwire_protos.ops.registry import op


@op("ctc_loss", sparse=False, differentiable=False)
def ctc_loss(log_probs: Spec, targets: Spec, input_lengths: Spec, target_lengths: Spec, *, blank: int = 0) -> Spec:
    """For each sample, minus the log of the chance of its target, which is infinite if no alignment gives that.

    `log_probs` is (steps, batch, classes). `targets` has a padded row for each sample, or all targets end to end.
    """
    require_real_floating(log_probs, "log_probs")
    require(log_probs.ndim == 3 and 0 not in log_probs.shape, "log_probs must have three dims, and not be empty")
    _, batch, classes = log_probs.shape
    require(0 <= blank < classes, f"blank is {blank}; expected 0 to {classes - 1}")
    are_integers = all(x.dtype in (dtypes.INT32, dtypes.INT64) for x in (targets, input_lengths, target_lengths))
    require(are_integers, "targets and lengths must be int32 or int64")
    require(targets.ndim == 1 or targets.shape[:-1] == (batch,), f"targets must have one dim, or {batch} rows")
    require(input_lengths.shape == target_lengths.shape == (batch,), f"there must be {batch} lengths of each kind")
    return Spec(log_probs.dtype, (batch,))


@op("ctc_loss_backward", sparse=False, differentiable=False)
def ctc_loss_backward(
    log_probs: Spec,
    targets: Spec,
    input_lengths: Spec,
    target_lengths: Spec,
    cotangent: Spec,
    *,
    blank: int = 0,
    zero_infinity: bool = False,
) -> Spec:
    """The cotangent times each class's probability less the chance that an alignment has that class at that step.

    It is 0 beyond a sample's input length. Before that, an infinite loss gives NaN, or 0 with `zero_infinity`.
    """
    losses = ctc_loss(log_probs, targets, input_lengths, target_lengths, blank=blank)
    require(cotangent == losses, f"cotangent must be {losses}")
    return log_probs
