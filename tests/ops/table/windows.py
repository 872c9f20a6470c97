"""Convolution, pooling and resampling."""

from torch.nn import functional

from tests.ops.operands import D
from tests.ops.table.row import Sample, applied, float_row, result_of


def convolution(x, weight, *bias, transposed=False, **options):
    name = f"conv{'_transpose' * transposed}{x.ndim - 2}d"
    return getattr(functional, name)(x, weight, *bias, **options)


def pooled(name, x, rank, *args, **options):
    planes = x.reshape(1, -1, *x.shape[-rank:])
    result = getattr(functional, f"{name}{rank}d")(planes, *args, **options)
    return result.reshape(*x.shape[:-rank], *result.shape[2:])


def max_pool(x, size, **options):
    return pooled("max_pool", x, len(size), size, **options)


def avg_pool(x, size, divisor=None, **options):
    return pooled("avg_pool", x, len(size), size, **options, **({"divisor_override": divisor} if divisor else {}))


def resample(x, size, mode="nearest", align_corners=False, **scales):
    mode = {"linear": ("linear", "bilinear", "trilinear")[len(size) - 1], "cubic": "bicubic"}.get(mode, mode)
    lengths = {"scale_factor": tuple(scales.values())} if scales else {"size": size}
    return functional.interpolate(x, **lengths, mode=mode, align_corners=align_corners or None)


def adaptive(name, method):
    shapes = [(D(2, 7), (3,)), (D(2, 1, 4, 3), (2, 5)), (D(5, 4, 3), (3, 1, 2))]
    samples = [Sample(x, counts=counts) for x, counts in shapes]
    refusals = [(Sample(D(2, 3), counts=(0,)), "counts is [0]"), (Sample(D(2, 0), counts=(1,)), "1 to 2^30 elements")]
    return float_row(name, lambda x, counts: pooled(name, x, len(counts), counts), samples, refusals, method)


ROWS = [
    float_row(
        "convolution",
        convolution,
        [
            Sample(D(2, 4, 7), D(6, 2, 3), stride=(2,), padding=(1,), groups=2),
            Sample(D(1, 2, 5, 6), D(3, 2, 2, 3), dilation=(2, 1), padding=(0, 2)),
            Sample(D(2, 1, 3, 3, 3), D(2, 1, 2, 2, 2), D(2)),
            Sample(D(2, 4, 3, 2), D(4, 3, 2, 2), transposed=True, stride=(2, 3), output_padding=(1, 0), groups=2),
        ],
        [
            (Sample(D(1, 3, 5), D(2, 2, 3)), "x has 3 channels; expected 2"),
            (Sample(D(1, 2, 2), D(2, 2, 3)), "does not fit"),
            (Sample(D(1, 2, 5), D(2, 2, 3), stride=(0,)), "stride is [0]"),
            (Sample(D(1, 2, 5), D(2, 2, 3), transposed=True, output_padding=(1,)), "below stride or dilation"),
            (Sample(D(1, 2, 5), D(2, 2, 3), D(3)), "bias must be one vector of 2"),
        ],
        applied,
    ),
    float_row(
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
        result_of,
    ),
    float_row(
        "avg_pool",
        avg_pool,
        [
            Sample(D(2, 3, 5, 6), size=(2, 3)),
            Sample(D(2, 8), size=(3,), stride=(2,), padding=(1,), ceil_mode=True),
            Sample(D(2, 4, 4, 5), size=(3, 2, 2), stride=(2, 2, 1), padding=(1,), count_include_pad=False),
            Sample(D(5, 4, 5), size=(2, 2, 2), ceil_mode=True, divisor=3),
        ],
        [(Sample(D(5), size=(2,), divisor=0), "divisor is 0"), (Sample(D(5), size=(2, 2)), "no more than x has")],
        applied,
    ),
    float_row(
        "resample",
        resample,
        [
            Sample(D(2, 2, 3, 4), size=(7, 2), mode="linear"),
            Sample(D(1, 2, 5), size=(8,), mode="linear", scale_0=1.7),
            Sample(D(1, 1, 2, 1, 3), size=(3, 4, 1), mode="linear", align_corners=True),
            Sample(D(1, 2, 4, 5), size=(9, 3), mode="cubic"),
            Sample(D(1, 1, 3, 2), size=(4, 5), mode="cubic", align_corners=True),
            Sample(D(2, 1, 3, 2), size=(6, 5)),
            Sample(D(2, 1, 4), size=(7,), mode="nearest-exact"),
        ],
        [
            (Sample(D(1, 2, 5), size=(8,), mode="cubic"), "takes two dims"),
            (Sample(D(1, 2, 5), size=(8,), scale_0=1.5), "does not give 8 from 5"),
        ],
        applied,
    ),
    adaptive("adaptive_avg_pool", applied),
    adaptive("adaptive_max_pool", result_of),
]
