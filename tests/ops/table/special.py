"""The functions of `torch.special`, and the edges of histograms. The torch device's tests try each function."""

import numpy as np
import scipy.special
import torch

from gradwire_protos.ir import dtypes
from tests.ops.operands import COMPLEX, EXACT, D, S
from tests.ops.table.row import NUMBERS, Row, Sample, applied, floating, real_row

_BY_SCIPY = {
    "i0e": scipy.special.i0e,
    "erfcx": scipy.special.erfcx,
    "gammainc": scipy.special.gammainc,
    "gammaincc": scipy.special.gammaincc,
    "zeta": scipy.special.zeta,
    "legendre_polynomial_p": lambda x, n: scipy.special.eval_legendre(n.astype(int), x),
    "hermite_polynomial_he": lambda x, n: scipy.special.eval_hermitenorm(n.astype(int), x),
}


def by_scipy(*operands, function):
    return torch.tensor(_BY_SCIPY[function](*[torch.as_tensor(x).detach().double().numpy() for x in operands]))


def chosen(name, samples, refusal):
    unknown = (Sample(*samples[0].args, function="load"), "function is 'load'")
    return Row(
        name, by_scipy, samples, [refusal, unknown], floating, COMPLEX, method=applied(name), is_differentiable=False
    )


def positive(*shape):
    return D(*shape, values="positive")


ROWS = [
    chosen(
        "special.unary",
        [Sample(D(3, 4), function="i0e"), Sample(positive(), function="erfcx"), Sample(D(0, 3), function="i0e")],
        (Sample(S(3), function="i0e"), "x must be dense"),
    ),
    chosen(
        "special.binary",
        [
            Sample(positive(3, 1), positive(4), function="gammainc"),
            Sample(2, positive(4), function="gammaincc", only=NUMBERS),
            Sample(3, positive(5), function="zeta", only=NUMBERS),
        ],
        (Sample(D(3), D(4), function="zeta"), "do not broadcast"),
    ),
    chosen(
        "special.polynomial",
        [
            Sample(D(3, 1), positive(4), function="legendre_polynomial_p"),
            Sample(D(5), 3, function="hermite_polynomial_he", only=NUMBERS),
        ],
        (Sample(D(3), D(4), function="legendre_polynomial_p"), "do not broadcast"),
    ),
    real_row(
        "special.polygamma",
        lambda x, n: torch.polygamma(n, x),
        [Sample(D(3, 4, values="above one"), n=1), Sample(D(values="above one"), n=2), Sample(D(0, 3), n=0)],
        [(Sample(D(3), n=-1), "n is -1")],
    ),
    Row(
        "bin_edges",
        lambda low, high, bins, dtype: torch.tensor(np.linspace(low.item(), high, bins + 1)),
        [Sample(D(), 3.0, bins=7, dtype=dtypes.FLOAT64)],
        [(Sample(D(2), 3.0, bins=7), "low must be one")],
        gives=lambda dtype: torch.float64,
        refused_types=EXACT + COMPLEX,
        method=applied("bin_edges"),
        is_differentiable=False,
    ),
]
