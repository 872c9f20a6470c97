"""Operands for the ops on sequences."""

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.spec import Spec
from gradwire_protos.ops.recurrent import GATES, state_count

# With whole multiples of 2 MiB, CUDA's allocator has no larger block of an earlier op to hand out unsplit.
CTC_BATCH = 8


def layer_operands(dtype, cell, steps, batch, features, inner, directions=1, width=None):
    gates, width = GATES[cell] * inner, width or inner
    states = [(directions, batch, width), (directions, batch, inner)][: state_count(cell)]
    weights = [(gates, features), (gates, width), (gates,), (gates,), *[(width, inner)] * (width < inner)]
    return [Spec(dtype, shape) for shape in ((steps, batch, features), *states, *weights * directions)]


def ctc_operands(dtype):
    """The survey's integers are below 256, so they serve as labels and as lengths."""
    lengths = Spec(dtypes.INT64, (CTC_BATCH,))
    return [Spec(dtype, (256, CTC_BATCH, 256)), Spec(dtypes.INT64, (CTC_BATCH, 256)), lengths, lengths]
