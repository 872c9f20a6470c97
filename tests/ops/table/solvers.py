"""The sparse solvers on small matrices. `tests/solvers` has large and hard ones, and the gradients of vectors."""

import torch

from tests.ops.operands import D, S
from tests.ops.table.row import INEXACT, Row, Sample, floating, real, result_of

SPD = S(5, 5, values="positive definite")
# The gradient of torch's `eigvalsh` is NaN if any two values are equal, as those of unconnected rows can be.
FULL = S(5, 5, values="positive definite", density=1)
TALL, WIDE = (S(*shape, values="nonzero", density=1, is_full=True) for shape in ((5, 3), (3, 5)))


def damped(a, b, damp=0, **tolerances):
    if damp:
        return torch.linalg.solve(a.mH @ a + damp**2 * torch.eye(a.shape[1], dtype=a.dtype), a.mH @ b)
    return torch.linalg.pinv(a) @ b


def eigenvalues(a, m=None, *, k, which="LA"):
    a = (a + a.mH) / 2
    if m is not None:
        inverse = torch.linalg.cholesky((m + m.mH) / 2).inverse()
        a = inverse @ a @ inverse.mH
    values = torch.linalg.eigvalsh(a)
    return values[:k] if which == "SA" else values[-k:]


def spectral(dtype):
    return real(torch.promote_types(floating(dtype), torch.float32))


def eigsh(remote, a, m=None, **options):
    return remote.sparse.eigsh(a, m=m, **options)[0]


ROWS = [
    Row(
        "sparse.cg_from",
        lambda a, b, x0: torch.linalg.solve(a, b),
        [Sample(SPD, D(5, 2), D(5, 2))],
        [(Sample(SPD, D(5), D(4)), "x0 must have the shape of b")],
        floating,
        method=lambda remote, a, b, x0: remote.sparse.cg(a, b, x0=x0, rtol=1e-13),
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
        "sparse.solve",
        lambda a, b, **options: torch.linalg.solve(a, b),
        [
            Sample(SPD, D(5)),
            *[Sample(SPD, D(5, 2), method=method, rtol=1e-13) for method in ("lu", "cg", "gmres", "bicgstab")],
        ],
        [
            (Sample(S(3, 4), D(3)), "a must be a square matrix"),
            (Sample(D(3, 3), D(3)), "a must be sparse"),
            (Sample(SPD, D(5), rtol=-1), "rtol is -1"),
            (Sample(SPD, D(5), method="qr"), "method is 'qr'"),
        ],
        floating,
    ),
    Row(
        "sparse.solve_from",
        lambda a, b, x0: torch.linalg.solve(a, b),
        [Sample(SPD, D(5, 2), D(5, 2))],
        [(Sample(SPD, D(5), D(4)), "x0 must have the shape of b")],
        floating,
        method=lambda remote, a, b, x0: remote.sparse.solve(a, b, x0=x0, rtol=1e-13),
    ),
    Row(
        "sparse.lstsq",
        damped,
        [Sample(S(5, 3), D(5), damp=0.5), Sample(S(3, 5), D(3, 2), damp=2), Sample(SPD, D(5, 2))],
        [(Sample(S(3, 4), D(4)), "b must be"), (Sample(S(3, 4), D(3), damp=-1), "damp is -1")],
        floating,
    ),
    Row(
        "sparse.lsqr",
        damped,
        [Sample(S(5, 3), D(5), damp=0.5, atol=1e-14, btol=1e-14)],
        [(Sample(S(3, 4), D(4)), "b must be")],
        floating,
        method=result_of("sparse.lsqr"),
    ),
    Row(
        "sparse.eigsh",
        eigenvalues,
        [Sample(FULL, k=1, only=INEXACT), Sample(FULL, k=1, which="SA")],
        [
            (Sample(SPD, k=6), "k is 6; expected 1 to 5"),
            (Sample(SPD, k=1, which="SA", sigma=0), "sigma takes only"),
            (Sample(S(5, 5, values="positive", density=1), k=1), "a is not Hermitian"),
        ],
        spectral,
        method=eigsh,
    ),
    Row(
        "sparse.eigsh_generalized",
        eigenvalues,
        [Sample(FULL, SPD, k=1)],
        [(Sample(SPD, S(4, 4), k=1), "m must have the shape of a")],
        spectral,
        method=eigsh,
    ),
    Row(
        "sparse.svds",
        lambda a, k: torch.linalg.svdvals(a)[:k],
        [Sample(TALL, k=2, only=INEXACT), Sample(WIDE, k=1)],
        [(Sample(TALL, k=0), "k is 0; expected 1 to 3")],
        spectral,
        method=lambda remote, a, k: remote.sparse.svds(a, k)[1],
    ),
]
