"""Matrix products and the solver."""

import numpy as np
import torch

from tests.ops import references
from tests.ops.operands import EXACT, D, S
from tests.ops.table.row import INEXACT, Row, Sample, applied, sparse_among


def rows_used(a, b):
    return a @ np.ones(b.shape, bool)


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

ROWS = [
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
            Sample(S(4), S(4)),
            Sample(S(4), D(4)),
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
        pattern=lambda a, b: a @ b if len(sparse_among((a, b))) == 2 and a.ndim + b.ndim > 2 else None,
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
            Sample(S(3, 5), D(2, 3, 4), D(2, 4, 5)),
            Sample(S(2, 3, 5), D(2, 3, 4), D(2, 4, 5), beta=2, alpha=3),
            Sample(S(2, 3, 5), D(3, 4), D(2, 4, 5), alpha=-0.5, only=INEXACT),
            Sample(S(2, 3, 5, values="with nan"), D(2, 3, 4), D(4, 5), beta=0),
        ],
        [(Sample(S(3, 5), S(3, 4), D(4, 5)), "a must be dense"), (Sample(S(3, 4), D(3, 4), D(4, 5)), "c must have")],
        pattern=lambda c, a, b, **kwargs: np.broadcast_to(c, (a @ b).shape).copy(),
    ),
    Row(
        "matmul",
        torch.matmul,
        [Sample(D(3, 4), D(4, 2)), Sample(D(2, 1, 3, 4), D(3, 4, 2)), Sample(D(4), D(4)), Sample(D(3, 0), D(0, 2))],
        [(Sample(D(3, 4), D(3)), "a has 4 columns but b has 3 rows"), (Sample(D(), D(3)), "a and b")],
    ),
    Row(
        "addmm",
        lambda a, b, addend=0, alpha=1, beta=1: alpha * a @ b + beta * addend,
        [
            Sample(D(3, 4), D(4, 2), D(2)),
            Sample(D(2, 3, 4), D(2, 4, 2), D(3, 1), alpha=0.5, beta=2),
            Sample(D(3, 4), D(4, 2), alpha=-2),
            Sample(D(2, 3, 1), D(2, 1, 2)),
            Sample(D(3, 0), D(0, 2), D(3, 2), beta=0.5),
        ],
        [(Sample(D(3, 4), D(4)), "matrices of one batch"), (Sample(D(1, 4), D(4, 2), D(3, 2)), "does not broadcast")],
        refused_types=EXACT,
        method=applied("addmm"),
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
]
