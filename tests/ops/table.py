"""One row for each op: samples, refusals, and a dense reference that shares no code with the product."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch.nn import functional

from gradwire import Coo, Csr
from tests.ops import references
from tests.ops.operands import COMPLEX, EXACT, FLOATS, TYPES, Arg, D, S, is_inexact


class Sample:
    """Arguments. `only` limits the value types, `order` the derivatives, and `gives` overrides the row's type."""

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
    return torch.int32 if dtype == torch.uint16 else dtype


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

    def call(self, remote, sample, tensors):
        method = partial(self.method, remote) if self.method else operator.attrgetter(self.name)(remote)
        return method(*sample.filled(tensors), **sample.kwargs)


# The arguments of a pattern are bool arrays for sparse operands, and anything else for the rest.
def _sparse(args):
    return [arg for arg in args if isinstance(arg, np.ndarray)]


def kept(*args, **kwargs):
    return next(iter(_sparse(args)), None)


def union_of_two(x, y, **kwargs):
    return x | y if len(_sparse((x, y))) == 2 else None


def product(x, y, union=False):
    return (x | y if union else x & y) if len(_sparse((x, y))) == 2 else kept(x, y)


def rows_used(a, b):
    return a @ np.ones(b.shape, bool)


def swapped(x, dim0=0, dim1=-1):
    return None if kept(x) is None else x.swapaxes(dim0, dim1) if x.ndim else x


def converted(x, sparse_dim=None):
    stored = x if isinstance(x, np.ndarray) else (x != 0).numpy()
    dense_dims = () if sparse_dim is None else tuple(range(sparse_dim, stored.ndim))
    return np.broadcast_to(stored.any(dense_dims, keepdims=True), stored.shape)


INEXACT = FLOATS + COMPLEX
REAL = EXACT + FLOATS
NUMBERS = TYPES[1:]
MASK = np.array([[True, False, True, True], [False, False, True, False], [True, True, False, False]])


def unary(name, reference, values="any", sparse=True, **options):
    shapes = [S(3, 4, values=values), S(2, 3, 4, values=values), S(5, values=values)] if sparse else []
    shapes += [D(3, 4, values=values), D(values=values), D(0, 3)]
    refusals = () if sparse else [(Sample(S(3, 4)), "x must be dense")]
    return Row(name, reference, [Sample(x) for x in shapes], refusals, pattern=kept, **options)


def sums(name, function, **options):
    samples = [
        Sample(S(3, 4), S(3, 4)),
        Sample(S(2, 3, 4), S(2, 3, 4), alpha=3),
        Sample(S(3, 4), D(4), alpha=-0.5, only=INEXACT),
        Sample(D(2, 3, 4), S(3, 4)),
        Sample(S(3, 4), 2, only=NUMBERS),
        Sample(D(3, 1), D(4), alpha=2j, only=COMPLEX),
        Sample(1.5, D(3), gives=floating),
    ]
    refusals = [
        (Sample(S(3, 4), S(4, 3)), "x and y"),
        (Sample(S(3, 4), D(5)), "do not broadcast"),
        (Sample(D(3), D(3), alpha=1j), "alpha"),
    ]
    return Row(name, lambda x, y, alpha=1: function(x, alpha * y), samples, refusals, pattern=union_of_two, **options)


def reduction(name, function, gives, values="any", sparse=()):
    x = D(2, 3, 4, values=values)
    samples = [*sparse, Sample(x), Sample(x, 1, True), Sample(x, [-1, 0]), Sample(D()), Sample(D(0, 3), 1)]
    refusals = [(Sample(D(3, 4), 2), "dim is 2"), (Sample(D(3, 4), [1, -1]), "twice")]
    return Row(name, partial(references.total, function=function), samples, refusals, gives)


def nanmean(x, dim, keepdim):
    count = (~x.isnan()).sum(dim, keepdim)
    return torch.where(count > 0, nansum(x, dim, keepdim) / count.clamp(min=1), math.nan)


def nansum(x, dim, keepdim):
    return torch.where(x.isnan(), 0, x).sum(dim, keepdim)


def comparison(name, **options):
    samples = [Sample(D(3, 4, values="with nan"), D(4)), Sample(D(9), 1), Sample(0.5, D(9))]
    refusals = [(Sample(D(3), D(4)), "do not broadcast"), (Sample(D(3), S(3)), "y must be dense")]
    return Row(name, getattr(operator, name), samples, refusals, boolean, **options)


def bitwise(name, function, samples):
    return Row(name, function, samples, refused_types=INEXACT, exact=True)


def shift(name):
    samples = [Sample(D(3, 4)), Sample(D(5, 3, 2), 0), Sample(D(5, 3, 2), [-2, 0])]
    return Row(f"fft.{name}", getattr(torch.fft, name), samples, [(Sample(D(3), 1), "dim is 1")], same)


def traced(function):
    """A call to something that only placeholders have."""
    return lambda remote, x, *args: remote.fuse(lambda x: function(x, *args))(x)


def from_parts(name, make):
    return Row(
        name,
        lambda v: torch.stack([v[1], v[0] + v[2], 0 * v[0], v[3]]).reshape(2, 2),
        [Sample(D(4))],
        gives=same,
        method=lambda remote, values: remote.fuse(lambda values: remote.to_dense(make(values)))(values),
    )


def flipped_slice(x, key):
    return x.reshape(-1)[np.arange(x.numel()).reshape(x.shape)[key].copy()]


PRODUCT_REFUSALS = [
    (Sample(S(3, 4), D(5, 2)), "a has 4 columns but b has 5 rows"),
    (Sample(S(2, 3, 4), D(3, 4, 2)), "a has 2 batches but b has 3"),
    (Sample(D(3, 4), D(4, 2)), "must be sparse"),
]
ROW_PRODUCTS = [
    Sample(S(5, 4, density=0.25), D(4, 2)),
    Sample(S(2, 3, 4, density=0.25), D(2, 4, 2)),
    Sample(S(2, 3, 4, density=0.25), D(4, 2)),
    Sample(S(5, 4, density=0.25), D(4)),
]
FFT_REFUSALS = [
    (Sample(D(3, 4), 2), "dim is 2"),
    (Sample(D(3, 4), [1, -1]), "twice"),
    (Sample(D(3, 4), []), "dim"),
    (Sample(D(3, 0), 1), "length"),
    (Sample(D(3, 4), 1, norm="unit"), "norm is 'unit'"),
    (Sample(S(3, 4), 1), "x must be dense"),
]
SPD = S(5, 5, values="positive definite")
NANS = D(3, 4, 5, values="with nan")

ROWS = [
    unary("abs", torch.abs, gives=lambda dtype: real(widened(dtype))),
    unary("neg", torch.neg, refused_types=(torch.bool,)),
    unary("sqrt", torch.sqrt, "positive", gives=floating),
    unary("relu", torch.relu, refused_types=COMPLEX),
    unary("tanh", torch.tanh, gives=floating),
    unary("conj", torch.conj),
    Row(
        "pow",
        torch.pow,
        [
            Sample(S(3, 4), 2, gives=lambda dtype: torch.int64 if dtype == torch.bool else widened(dtype)),
            Sample(S(2, 3, 4, values="positive"), 1.5, gives=floating),
            Sample(D(3, values="nonzero"), -2, only=INEXACT),
            Sample(D(3), 0, only=NUMBERS),
        ],
        [(Sample(S(3, 4), 0), "p is 0"), (Sample(S(3, 4), -1), "p is -1"), (Sample(D(3), "2"), "p is '2'")],
        pattern=kept,
    ),
    sums("add", operator.add),
    sums("sub", operator.sub, refused_types=(torch.bool,)),
    Row(
        "mul",
        operator.mul,
        [
            Sample(S(3, 4), S(3, 4)),
            Sample(S(2, 3, 4), S(2, 3, 4)),
            Sample(S(3, 4), D(3, 1)),
            Sample(D(3, 4), S(2, 3, 4)),
            Sample(S(3, 4), D()),
            Sample(2.5, S(3, 4), gives=floating),
            Sample(D(3, 1), D(4)),
        ],
        [(Sample(S(3, 1), D(1, 2)), "would have to broadcast"), (Sample(S(3, 4), S(3, 1)), "x and y")],
        pattern=product,
    ),
    Row(
        "div",
        operator.truediv,
        [
            Sample(S(3, 4), S(3, 4, values="nonzero", density=1)),
            Sample(S(2, 3, 4), S(2, 3, 4), only=REAL, order=1),
            Sample(S(2, 3, 4), D(3, 1, values="nonzero")),
            Sample(S(3, 4), 4),
            Sample(D(3, 1), D(4, values="nonzero")),
            Sample(3, D(4, values="nonzero")),
        ],
        [(Sample(D(3, 4), S(3, 4)), "y is sparse"), (Sample(S(1, 4), D(3, 4)), "would have to broadcast")],
        floating,
        pattern=partial(product, union=True),
    ),
    Row(
        "sparse.mm",
        torch.matmul,
        [
            Sample(S(3, 4), D(4, 2)),
            Sample(D(2, 3), S(3, 4)),
            Sample(S(3, 4), S(4, 5)),
            Sample(S(3, 4), D(4)),
            Sample(D(3), S(3, 4)),
            Sample(S(3, 4), S(4)),
            Sample(S(2, 3, 4), D(2, 4, 5)),
            Sample(S(2, 3, 4), D(4, 5)),
            Sample(S(3, 4), D(2, 4, 5)),
            Sample(D(2, 5, 3), S(2, 3, 4)),
            Sample(D(5, 3), S(2, 3, 4)),
            Sample(D(2, 5, 3), S(3, 4)),
            Sample(S(2, 3, 4), S(2, 4, 5)),
            Sample(S(3, 4), S(2, 4, 5)),
            Sample(S(2, 3, 4), S(4, 5)),
        ],
        [*PRODUCT_REFUSALS, (Sample(S(2, 2, 3, 4), D(4, 2)), "a must be")],
        pattern=lambda a, b: a @ b if len(_sparse((a, b))) == 2 else None,
    ),
    Row(
        "sparse.addmm",
        references.addmm,
        [
            Sample(D(3, 2), S(3, 4), D(4, 2)),
            Sample(D(5), S(2, 3, 4), D(2, 4, 5), beta=2, alpha=3),
            Sample(D(2, 1), D(2, 3), S(3, 4), beta=0.5, alpha=-1.5, only=INEXACT),
            Sample(D(3, 5, values="with nan"), S(3, 4), S(4, 5), beta=0),
        ],
        [
            (Sample(S(3, 2), S(3, 4), D(4, 2)), "c must be dense"),
            (Sample(D(2, 3, 2), S(3, 4), D(4, 2)), "c does not broadcast"),
            (Sample(D(3, 2), S(3, 4), D(4, 2), beta=1j), "beta"),
        ],
    ),
    Row("smm", torch.matmul, ROW_PRODUCTS, PRODUCT_REFUSALS, pattern=rows_used),
    Row("hspmm", torch.matmul, ROW_PRODUCTS, PRODUCT_REFUSALS, pattern=rows_used, layout="coo"),
    Row(
        "sspaddmm",
        references.addmm,
        [
            Sample(S(5, 2), S(5, 4, density=0.2), D(4, 2)),
            Sample(S(2, 3, 2), S(2, 3, 4, density=0.2), D(2, 4, 2), beta=2, alpha=3),
            Sample(S(5, 2, values="with nan"), S(5, 4, density=0.2), D(4, 2), beta=0),
        ],
        [(Sample(D(3, 2), S(3, 4), D(4, 2)), "c must be sparse"), (Sample(S(3, 1), S(3, 4), D(4, 2)), "c must have")],
        pattern=lambda c, a, b, **kwargs: c | rows_used(a, b),
    ),
    Row(
        "sparse.sampled_addmm",
        references.addmm,
        [
            Sample(S(3, 5), D(3, 4), D(4, 5)),
            Sample(S(2, 3, 5), D(2, 3, 4), D(2, 4, 5), beta=2, alpha=3),
            Sample(S(2, 3, 5), D(3, 4), D(2, 4, 5), alpha=-0.5, only=INEXACT),
            Sample(S(2, 3, 5, values="with nan"), D(2, 3, 4), D(4, 5), beta=0),
        ],
        [(Sample(S(3, 5), S(3, 4), D(4, 5)), "a must be dense"), (Sample(S(3, 4), D(3, 4), D(4, 5)), "c must have")],
        pattern=kept,
    ),
    Row(
        "sparse.softmax",
        references.softmax,
        [Sample(S(3, 4), 1), Sample(S(3, 4), -2), Sample(S(2, 3, 4), 1), Sample(S(2, 3, 4), 0), Sample(S(5), 0)],
        [(Sample(D(3, 4), 1), "x must be sparse"), (Sample(S(3, 4), 2), "dim is 2")],
        floating,
        COMPLEX,
        kept,
    ),
    Row(
        "sparse.cg",
        lambda a, b, rtol: torch.linalg.solve(a, b),
        [Sample(SPD, D(5), rtol=1e-13), Sample(SPD, D(5, 3), rtol=1e-13)],
        [
            (Sample(S(3, 4), D(3)), "a must be a square matrix"),
            (Sample(SPD, D(4)), "b must be"),
            (Sample(SPD, D(5), rtol=0), "rtol is 0"),
            (Sample(SPD, D(5), maxiter=-1), "maxiter is -1"),
            (Sample(S(5, 5, values="positive", density=1), D(5)), "a is not Hermitian"),
        ],
        floating,
    ),
    Row(
        "sparse.values",
        lambda x: x[x.blocks],
        [Sample(S(3, 4)), Sample(S(2, 3, 4))],
        [(Sample(D(3, 4)), "x must be sparse")],
        same,
    ),
    reduction(
        "sum",
        torch.sum,
        summed,
        sparse=[Sample(S(3, 4)), Sample(S(3, 4), 0), Sample(S(2, 3, 4), -1, True), Sample(S(2, 3, 4), [2, 0])],
    ),
    Row(
        "norm",
        lambda x, p=2: torch.linalg.vector_norm(x, p),
        [
            Sample(S(3, 4)),
            # At zero, the dense reference has no second derivative.
            Sample(S(2, 3, 4), 1, order=1),
            Sample(S(3, 4), 3, order=1),
            Sample(S(3, 4), math.inf, order=1),
            Sample(D(3, 4, values="nonzero"), 1.5),
        ],
        [(Sample(S(3, 4), 0.5), "p is 0.5"), (Sample(S(3, 4), math.nan), "p is nan")],
        lambda dtype: real(floating(dtype)),
    ),
    Row(
        "coalesce",
        torch.clone,
        [Sample(S(3, 4)), Sample(S(2, 3, 4)), Sample(S())],
        [(Sample(D(3, 4)), "x must be sparse")],
        same,
        pattern=kept,
    ),
    Row(
        "transpose",
        torch.transpose,
        [
            Sample(S(3, 4), 0, 1),
            Sample(S(2, 3, 4), -1, 0),
            Sample(S(2, 3, 4), 1, 2),
            Sample(S(2, 3, 4), 1, 0),
            Sample(S(3, 4), 1, -1),
            Sample(D(2, 3, 4), 0, 2),
        ],
        [(Sample(S(3, 4), 0, 2), "dim1 is 2")],
        same,
        pattern=swapped,
    ),
    Row(
        "t",
        torch.t,
        [Sample(S(3, 4)), Sample(S(4)), Sample(D(3, 4)), Sample(D())],
        [(Sample(S(2, 3, 4)), "x must have at most 2 dims")],
        same,
        pattern=swapped,
    ),
    Row(
        "sparse_mask",
        lambda dense, mask: dense,
        [Sample(D(3, 4), S(3, 4)), Sample(D(2, 3, 4), S(2, 3, 4, values="with nan"))],
        [(Sample(D(3, 4), D(3, 4)), "mask must be sparse"), (Sample(D(4), S(3, 4)), "the same shape")],
        same,
        pattern=kept,
    ),
    Row("to_dense", torch.clone, [Sample(S(3, 4)), Sample(S(2, 3, 4)), Sample(S()), Sample(D(3))], gives=same),
    Row(
        "to_sparse",
        lambda x, sparse_dim=None: x,
        [Sample(S(3, 4)), Sample(S(4, 3, 2), 2), Sample(S(3, 4), 2), Sample(D(3, 4)), Sample(D(9, 2), 1), Sample(D())],
        [(Sample(D(3, 4), 3), "sparse_dim is 3"), (Sample(D(3, 4), 0), "sparse_dim is 0")],
        same,
        pattern=converted,
        layout="coo",
    ),
    Row(
        "to_sparse_csr",
        torch.clone,
        [Sample(S(3, 4)), Sample(S(2, 3, 4)), Sample(D(3, 4)), Sample(D(2, 3, 4)), Sample(D(3, 0))],
        [(Sample(D(3)), "x must be a matrix")],
        same,
        pattern=converted,
        layout="csr",
    ),
    Row(
        "is_nonzero",
        lambda x: (x != 0).any(),
        [Sample(S(1, 1, density=0.8)), Sample(S(1, 1, 1, density=0.8)), Sample(D())],
        [(Sample(S(1, 2)), "x must have exactly one element"), (Sample(D(0)), "x must have exactly one element")],
        boolean,
    ),
    Row(
        "fft.c2c",
        references.c2c,
        [
            Sample(D(3, 4), 1),
            Sample(D(3, 4, 5), [2, 0], norm="ortho", forward=False),
            Sample(D(2, 3, 2, 3), [0, 3, 1, 2], norm="forward"),
            Sample(D(0, 3), -1, norm="", forward=False),
        ],
        FFT_REFUSALS,
        spectrum,
    ),
    Row(
        "fft.r2c",
        references.r2c,
        [
            Sample(D(3, 4), 1),
            Sample(D(5, 3, 4), [2, 0], norm="ortho", forward=False),
            Sample(D(3, 4), [1, 0], norm="forward", onesided=False),
            Sample(D(2, 3, 2, 3), [0, 3, 1, 2], norm="backward", forward=False),
            Sample(D(1), 0),
        ],
        FFT_REFUSALS,
        spectrum,
        COMPLEX,
    ),
    Row(
        "fft.c2r",
        references.c2r,
        [
            Sample(D(3, 4), 1),
            Sample(D(3, 2, 4), [2, 0], norm="ortho", forward=True, last_dim_size=5),
            Sample(D(3, 5), [0, 1], norm="forward", last_dim_size=4),
            Sample(D(2, 3, 2, 3), [0, 3, 1, 2], last_dim_size=9),
            Sample(D(3), 0, last_dim_size=0),
            Sample(D(3), 0, last_dim_size=1),
        ],
        [*FFT_REFUSALS, (Sample(D(3, 1), 1), "length 0"), (Sample(D(3, 4), 1, last_dim_size=-1), "-1")],
        lambda dtype: real(spectrum(dtype)),
    ),
    shift("fftshift"),
    shift("ifftshift"),
    Row(
        "nanmedian",
        references.nanmedian,
        [
            Sample(NANS),
            Sample(NANS, 1, True),
            Sample(NANS, [2, 0]),
            Sample(NANS, -1, mode="min"),
            Sample(D(9, 2, values="with nan"), 1, dtype=torch.float32, gives=lambda dtype: torch.float32),
            Sample(D()),
            Sample(D(3, 0), 1, only=FLOATS),
        ],
        [
            (Sample(D(3, 4), [0, -2]), "twice"),
            (Sample(D(3, 4), mode="max"), "mode is 'max'"),
            (Sample(D(3, 4), dtype=torch.int32), "dtype is int32"),
            (Sample(S(3, 4)), "x must be dense"),
        ],
        same,
        COMPLEX,
    ),
    Row(
        "matmul",
        torch.matmul,
        [Sample(D(3, 4), D(4, 2)), Sample(D(2, 1, 3, 4), D(3, 4, 2)), Sample(D(4), D(4)), Sample(D(3, 0), D(0, 2))],
        [(Sample(D(3, 4), D(3)), "a has 4 columns but b has 3 rows"), (Sample(D(), D(3)), "a and b")],
    ),
    Row(
        "einsum",
        torch.einsum,
        [
            Sample("ij, jk -> ki", D(3, 4), D(4, 2)),
            Sample("...ij,...jK", D(2, 3, 4), D(1, 4, 2)),
            Sample("ii->i", D(3, 3)),
            Sample("...j->j", D(2, 3, 4)),
            Sample("ij,ij", D(3, 1), D(3, 4)),
        ],
        [(Sample("ij,jk", D(3, 4), D(3, 2)), "j has lengths"), (Sample("ij->k", D(3, 4)), "the output 'k'")],
    ),
    Row(
        "reshape",
        torch.reshape,
        [Sample(D(3, 4), (2, -1, 3)), Sample(D(1, 1), ()), Sample(D(0, 3), (-1, 6))],
        [(Sample(D(3, 4), (5, -1)), "shape (5, -1)"), (Sample(D(3, 4), (-1, -1)), "shape (-1, -1)")],
        same,
    ),
    Row(
        "permute",
        torch.permute,
        [Sample(D(2, 3, 4), (2, 0, -2)), Sample(D(), ())],
        [(Sample(D(3, 4), (0,)), "dims is [0]"), (Sample(D(3, 4), (0, 0)), "twice")],
        same,
    ),
    Row(
        "cat",
        lambda *tensors, dim: torch.cat(tensors, dim),
        [Sample(D(2, 3), D(2, 1), D(2, 0), dim=-1), Sample(D(3), dim=0)],
        [(Sample(D(2, 3), D(3, 3), dim=1), "tensors must have the same shape")],
        same,
        method=lambda remote, *tensors, dim: remote.cat(tensors, dim),
    ),
    Row(
        "pad",
        functional.pad,
        [Sample(D(3, 4), (1, 2)), Sample(D(3, 4), (-1, 2, 1, -2), value=1), Sample(D(3), (2, -3), value=1)],
        [(Sample(D(3), (1,)), "pad is [1]"), (Sample(D(3), (-2, -2)), "crops"), (Sample(D(3), (1, 1), "wrap"), "mode")],
        same,
    ),
    Row(
        "slice",
        flipped_slice,
        [
            Sample(D(4, 5), np.s_[1:, ::2]),
            Sample(D(3, 4, 5), np.s_[None, -1, ..., 3:0:-2]),
            Sample(D(4, 5), np.s_[3:1, -9::-1]),
        ],
        gives=same,
        method=traced(operator.getitem),
    ),
    Row(
        "index_select",
        lambda x, dim, index: x.index_select(dim, torch.tensor(index)),
        [Sample(D(3, 4), 1, np.array([3, 0, 3])), Sample(D(3, 4), -2, np.array([2], np.int32))],
        [
            (Sample(D(3, 4), 1, np.array([4])), "index holds 4"),
            (Sample(D(3, 4), 1, np.array([-1])), "index holds -1"),
            (Sample(D(3, 4), 1, np.array([1.0])), "index must be int32 or int64"),
        ],
        same,
    ),
    Row(
        "gather",
        lambda x, dim, index: x.gather(dim, torch.tensor(index).long()),
        [Sample(D(3, 4), 1, np.array([[3, 3], [0, 1]])), Sample(D(3, 2), 0, np.array([[2, 0]], np.int32))],
        [(Sample(D(3, 4), 0, np.array([[3]])), "index holds 3"), (Sample(D(3, 4), 0, np.array([0])), "index must")],
        same,
    ),
    reduction("mean", torch.mean, floating),
    reduction("nansum", nansum, summed, "with nan"),
    reduction("nanmean", nanmean, floating, "with nan"),
    unary("exp", torch.exp, sparse=False, gives=floating),
    unary("log", torch.log, "positive", sparse=False, gives=floating),
    unary("real", torch.real, gives=real),
    unary("imag", torch.imag, gives=real, refused_types=REAL),
    unary("isnan", torch.isnan, "with nan", sparse=False, gives=boolean),
    Row(
        "gelu",
        functional.gelu,
        [Sample(D(3, 4)), Sample(D(3, 4), approximate="tanh")],
        [(Sample(D(3), approximate="erf"), "approximate is 'erf'")],
        floating,
        COMPLEX,
    ),
    Row(
        "leaky_relu",
        functional.leaky_relu,
        [Sample(D(3, 4)), Sample(D(3, 4), -0.5)],
        [(Sample(D(3), 1j), "negative_slope")],
        floating,
        COMPLEX,
    ),
    Row(
        "log_softmax",
        torch.log_softmax,
        [Sample(D(3, 4), 0), Sample(D(3, 4), -1), Sample(D(), 0)],
        [(Sample(D(3), 1), "dim is 1")],
        floating,
        COMPLEX,
    ),
    *(comparison(name) for name in ("eq", "ne")),
    *(comparison(name, refused_types=COMPLEX) for name in ("lt", "le", "gt", "ge")),
    bitwise("bitwise_and", operator.and_, [Sample(D(3, 4), D(4)), Sample(D(4), True)]),
    bitwise("bitwise_or", operator.or_, [Sample(D(3, 4), D(4)), Sample(6, D(4), only=NUMBERS)]),
    bitwise("bitwise_not", operator.invert, [Sample(D(3, 4))]),
    Row(
        "where",
        lambda condition, x, y: torch.where(torch.tensor(condition), x, y),
        [Sample(MASK, D(3, 4, values="with nan"), D(4)), Sample(MASK, 0.5, D(3, 1), gives=floating)],
        [(Sample(D(3), D(3), D(3)), "condition must be bool")],
        same,
    ),
    Row(
        "to",
        lambda x, dtype: x if dtype.is_complex else x.real,
        [
            Sample(S(3, 4), torch.float32, gives=lambda dtype: torch.float32),
            Sample(D(3, 4), torch.float16, gives=lambda dtype: torch.float16),
            Sample(D(3, 4), torch.int16, gives=lambda dtype: torch.int16),
            Sample(D(3, 4), torch.complex64, gives=lambda dtype: torch.complex64, only=EXACT + COMPLEX),
        ],
        [(Sample(D(3), torch.uint64), "uint64"), (Sample(D(3), "wide"), "dtype is 'wide'")],
        pattern=kept,
    ),
    Row(
        "detach",
        lambda x: x.detach() * x,
        [Sample(D(3, 4)), Sample(S(3, 4))],
        pattern=kept,
        method=traced(lambda x: x.detach() * x),
    ),
    from_parts("coo", lambda values: Coo([[0, 0, 0, 1], [1, 0, 1, 1]], values, (2, 2))),
    from_parts("csr", lambda values: Csr([0, 3, 4], [1, 0, 1, 1], values, (2, 2))),
]
TABLE = {row.name: row for row in ROWS}
