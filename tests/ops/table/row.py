"""What a row of the table is, and the helpers that the families share."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from tests.ops import references
from tests.ops.operands import COMPLEX, EXACT, FLOATS, TYPES, Arg, D, S, is_inexact


class Sample:
    """Arguments. `only` limits the value types, `order` the derivatives, and `gives` the result's type."""

    def __init__(self, *args, only=TYPES, order=2, gives=None, **kwargs):
        self.args, self.kwargs, self.only, self.order, self.gives = args, kwargs, only, order, gives
        self.tensors = [arg for arg in args if isinstance(arg, Arg)]
        self.sparse = [arg for arg in self.tensors if arg.is_sparse]

    def filled(self, tensors):
        tensors = iter(tensors)
        return [next(tensors) if isinstance(arg, Arg) else arg for arg in self.args]

    def __repr__(self):
        return f"Sample{self.args} {self.kwargs}"


def same(dtype):
    return dtype


def widened(dtype):
    return {torch.uint16: torch.int32, torch.uint32: torch.int64, torch.uint64: torch.int64}.get(dtype, dtype)


def floating(dtype):
    return dtype if is_inexact(dtype) else torch.get_default_dtype()


def real(dtype):
    return dtype.to_real() if dtype.is_complex else dtype


def spectrum(dtype):
    return torch.promote_types(floating(dtype), torch.complex64)


def summed(dtype):
    return dtype if is_inexact(dtype) else torch.int64


def boolean(dtype):
    return torch.bool


@dataclass
class Row:
    name: str
    reference: Callable
    samples: list
    # Each is a sample, and words that its error must have.
    refusals: tuple = ()
    gives: Callable = widened
    refused_types: tuple = ()
    # From which elements the operands store to which the result does; None where the result is dense.
    pattern: Callable = lambda *args, **kwargs: None
    # Left out, that of the first sparse operand.
    layout: str | None = None
    method: Callable | None = None
    # The reference must run in the operands' own type.
    exact: bool = False
    # The op that the method calls, if it has another name.
    op: str | None = None
    is_differentiable: bool = True

    def call(self, remote, sample, tensors):
        method = partial(self.method, remote) if self.method else operator.attrgetter(self.name)(remote)
        return method(*sample.filled(tensors), **sample.kwargs)


# The arguments of a pattern are bool arrays for sparse operands, and anything else for the rest.
def sparse_among(args):
    return [arg for arg in args if isinstance(arg, np.ndarray)]


def kept(*args, **kwargs):
    return next(iter(sparse_among(args)), None)


INEXACT = FLOATS + COMPLEX

REAL = EXACT + FLOATS

NUMBERS = TYPES[1:]


def unary(name, reference, values="any", sparse=True, **options):
    shapes = [S(3, 4, values=values), S(2, 3, 4, values=values), S(5, values=values)] if sparse else []
    shapes += [D(3, 4, values=values), D(values=values), D(0, 3)]
    refusals = () if sparse else [(Sample(S(3, 4)), "x must be dense")]
    return Row(name, reference, [Sample(x) for x in shapes], refusals, pattern=kept, **options)


def reduction(name, function, gives, values="any", sparse=()):
    x = D(2, 3, 4, values=values)
    samples = [*sparse, Sample(x), Sample(x, 1, True), Sample(x, [-1, 0]), Sample(D()), Sample(D(0, 3), 1)]
    refusals = [(Sample(D(3, 4), 2), "dim is 2"), (Sample(D(3, 4), [1, -1]), "twice")]
    return Row(name, partial(references.total, function=function), samples, refusals, gives)


def traced(function):
    """A call to something that only placeholders have."""
    return lambda remote, x, *args: remote.fuse(lambda x: function(x, *args))(x)


def applied(name):
    """A call to an op that has no public method of its own."""
    return lambda remote, *operands, **attributes: remote._apply(name, *operands, **attributes)


def result_of(name, position=0):
    """The same for an op of several results."""
    return lambda *args, **options: applied(name)(*args, **options)[position]


def real_row(name, reference, samples, refusals=()):
    """For an op that takes any real type, and gives a floating one."""
    return Row(name, reference, samples, refusals, floating, COMPLEX, method=applied(name))


def float_row(name, reference, samples, refusals=(), method=result_of, **facts):
    """For an op that takes only real floating types."""
    return Row(name, reference, samples, refusals, refused_types=EXACT + COMPLEX, method=method(name), **facts)
