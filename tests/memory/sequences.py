"""Operands for the ops on sequences."""

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.program import Apply, Program, Vjp, program_of
from gradwire_protos.ir.spec import Spec
from gradwire_protos.ops import OPS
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


def training_step(dtype, cell, depth, **sizes):
    """Layers with the same weights, and then the gradients of their inputs. All tapes are held at once."""
    specs = layer_operands(dtype, cell, **sizes)
    arity, results, op = len(specs), 1 + state_count(cell), OPS["rnn_layer"]
    alone = Apply(op, tuple(range(arity)), op.bind({"cell": cell, "is_training": True}))
    *inputs, output = 0, *range(arity, arity + depth * results, results)
    layers = [alone.with_inputs((x, *alone.inputs[1:])) for x in inputs]
    *cotangents, gradient = output, *range(output + results, output + results + depth)
    gradients = [
        Vjp(program_of(alone), (*layer.inputs, cotangent), (0,), (0,))
        for layer, cotangent in zip(layers[::-1], cotangents, strict=True)
    ]
    return Program(arity, (*layers, *gradients), (gradient,)), specs
