"""Convolution and pooling."""

from torch.nn import functional

from tests.ops.operands import COMPLEX, EXACT, D
from tests.ops.table.row import Row, Sample, applied


def convolution(x, weight, transposed=False, **options):
    name = f"conv{'_transpose' * transposed}{x.ndim - 2}d"
    return getattr(functional, name)(x, weight, **options)


def pooled(name, x, rank, *args, **options):
    planes = x.reshape(1, -1, *x.shape[-rank:])
    result = getattr(functional, f"{name}{rank}d")(planes, *args, **options)
    return result.reshape(*x.shape[:-rank], *result.shape[2:])


def max_pool(x, size, **options):
    return pooled("max_pool", x, len(size), size, **options)


def avg_pool(x, size, divisor=None, **options):
    return pooled("avg_pool", x, len(size), size, **options, **({"divisor_override": divisor} if divisor else {}))


def first_of(name):
    return lambda *args, **options: applied(name)(*args, **options)[0]


def window_row(name, reference, samples, refusals, method=applied):
    return Row(name, reference, samples, refusals, refused_types=EXACT + COMPLEX, method=method(name))


def adaptive(name, method):
    shapes = [(D(2, 7), (3,)), (D(2, 1, 4, 3), (2, 5)), (D(5, 4, 3), (3, 1, 2))]
    samples = [Sample(x, counts=counts) for x, counts in shapes]
    refusals = [(Sample(D(2, 3), counts=(0,)), "counts is [0]"), (Sample(D(2, 0), counts=(1,)), "1 to 2^30 elements")]
    return window_row(name, lambda x, counts: pooled(name, x, len(counts), counts), samples, refusals, method)


ROWS = [
    window_row(
        "convolution",
        convolution,
        [
            Sample(D(2, 4, 7), D(6, 2, 3), stride=(2,), padding=(1,), groups=2),
            Sample(D(1, 2, 5, 6), D(3, 2, 2, 3), dilation=(2, 1), padding=(0, 2)),
            Sample(D(2, 1, 3, 3, 3), D(2, 1, 2, 2, 2)),
            Sample(D(2, 4, 3, 2), D(4, 3, 2, 2), transposed=True, stride=(2, 3), output_padding=(1, 0), groups=2),
        ],
        [
            (Sample(D(1, 3, 5), D(2, 2, 3)), "x has 3 channels; expected 2"),
            (Sample(D(1, 2, 2), D(2, 2, 3)), "does not fit"),
            (Sample(D(1, 2, 5), D(2, 2, 3), stride=(0,)), "stride is [0]"),
            (Sample(D(1, 2, 5), D(2, 2, 3), transposed=True, output_padding=(1,)), "below stride or dilation"),
        ],
    ),
    window_row(
        "max_pool",
        max_pool,
        [
            Sample(D(2, 3, 5, 6), size=(2, 3)),
            Sample(D(2, 8), size=(3,), stride=(2,), padding=(1,), dilation=(2,), ceil_mode=True),
            Sample(D(4, 4, 5), size=(2, 2, 2), stride=(1, 2, 1)),
        ],
        [
            (Sample(D(5), size=(2,), padding=(2,)), "at most half"),
            (Sample(D(1), size=(2,), padding=(1,), dilation=(2,)), "nothing but padding"),
        ],
        first_of,
    ),
    window_row(
        "avg_pool",
        avg_pool,
        [
            Sample(D(2, 3, 5, 6), size=(2, 3)),
            Sample(D(2, 8), size=(3,), stride=(2,), padding=(1,), ceil_mode=True),
            Sample(D(2, 4, 4, 5), size=(3, 2, 2), stride=(2, 2, 1), padding=(1,), count_include_pad=False),
            Sample(D(5, 4, 5), size=(2, 2, 2), ceil_mode=True, divisor=3),
        ],
        [(Sample(D(5), size=(2,), divisor=0), "divisor is 0"), (Sample(D(5), size=(2, 2)), "no more than x has")],
    ),
    adaptive("adaptive_avg_pool", applied),
    adaptive("adaptive_max_pool", first_of),
]
