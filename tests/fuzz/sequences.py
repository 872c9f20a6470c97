"""Operands for the ops on sequences, from one floating spec. The lengths are small, so that random data often fits."""

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.spec import Spec


def recurrent_operands(random, x):
    gates, directions = random.choice((4, 4, 3, 1)), random.randint(1, 2)
    steps, batch, features, inner = random.choices((1, 1, 2, 3), k=4)
    width, is_packed = random.randint(1, inner) if gates == 4 else inner, random.random() < 0.3
    given = (random.randint(steps, steps * batch), features) if is_packed else (steps, batch, features)
    states = [(directions, batch, width), *[(directions, batch, inner)] * (gates == 4)]
    weights = [(gates * inner, features), (gates * inner, width), *[(gates * inner,)] * random.choice((0, 2, 2))]
    weights += [(width, inner)] * (width < inner)
    floats = [Spec(x.dtype, shape) for shape in (given, *states, *weights * directions)]
    return floats + [Spec(dtypes.INT64, (steps,))] * is_packed


def ctc_operands(random, x, with_cotangent=False):
    steps, batch, classes, labels = (random.randint(1, most) for most in (4, 2, 4, 4))
    shapes = random.choice(((batch, labels), (labels - 1,))), (batch,), (batch,)
    integers = [Spec(random.choice((dtypes.INT32, dtypes.INT64)), shape) for shape in shapes]
    return [Spec(x.dtype, (steps, batch, classes)), *integers, *[Spec(x.dtype, (batch,))] * with_cotangent]
