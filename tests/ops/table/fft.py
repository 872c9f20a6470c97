"""The Fourier, cosine and sine transforms."""

from functools import partial

import torch

from tests.ops import references
from tests.ops.operands import COMPLEX, D, S
from tests.ops.table.row import Row, Sample, real, same, spectrum


def shift(name):
    samples = [Sample(D(3, 4)), Sample(D(5, 3, 2), 0), Sample(D(5, 3, 2), [-2, 0])]
    return Row(f"fft.{name}", getattr(torch.fft, name), samples, [(Sample(D(3), 1), "dim is 1")], same)


def real_transform(name, *refusals):
    samples = [
        Sample(D(3, 4)),
        Sample(D(3, 4), 1, axes=[0], norm="ortho"),
        Sample(D(2, 3, 4), 3, [5, 1], [2, 0], norm="forward"),
        Sample(D(0, 3), 4, axes=[1]),
    ]
    refusals += (
        (Sample(D(3, 4), 5), "type is 5"),
        (Sample(D(3, 4), axes=2), "dim is 2"),
        (Sample(D(3, 0)), "length"),
        (Sample(S(3, 4)), "x must be dense"),
    )
    return Row(
        f"fft.{name}",
        partial(references.real_transform, name),
        samples,
        refusals,
        lambda dtype: spectrum(dtype) if dtype.is_complex else real(spectrum(dtype)),
        method=lambda remote, *args, **kwargs: getattr(remote.fft, f"{name}n")(*args, **kwargs),
    )


FFT_REFUSALS = [
    (Sample(D(3, 4), 2), "dim is 2"),
    (Sample(D(3, 4), [1, -1]), "twice"),
    (Sample(D(3, 4), []), "dim"),
    (Sample(D(3, 0), 1), "length"),
    (Sample(D(3, 4), 1, norm="unit"), "norm is 'unit'"),
    (Sample(S(3, 4), 1), "x must be dense"),
]

ROWS = [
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
    real_transform("dct", (Sample(D(3, 1), 1), "at least 2")),
    real_transform("dst"),
    shift("fftshift"),
    shift("ifftshift"),
]
