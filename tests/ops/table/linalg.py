"""Dense solves, determinants and decompositions.

A large, uneven diagonal makes each random matrix well conditioned, and keeps its eigenvalues apart. Of vectors whose
sign or phase is arbitrary, only the magnitudes are compared.
"""

from functools import partial

import numpy as np
import torch

from tests.ops.operands import COMPLEX, EXACT, FLOATS, D
from tests.ops.table.row import Row, Sample, boolean, real, same, spectrum

_REFUSED = (*EXACT, torch.float16, torch.bfloat16)
_DOUBLE = (torch.float64, torch.complex128)
_SQUARES = [D(3, 3), D(2, 1, 2, 2), D(0, 2, 2), D(2, 0, 0)]
_MATRICES = [D(3, 2), D(2, 2, 3), *_SQUARES[:3]]
_SYSTEMS = [
    (D(3, 3), D(3, 2)),
    (D(2, 1, 2, 2), D(3, 2, 1)),
    (D(1, 3, 3), D(2, 2, 3, 2)),
    (D(2, 2, 2), D(2, 2)),
    (D(2, 2), D(0, 2, 1)),
]
_NOT_SQUARE = [(Sample(D(2, 3)), "must be square"), (Sample(D(3)), "at least two dims")]
_NO_MATRIX = _NOT_SQUARE[1:]
_NO_SYSTEM = [(Sample(D(2, 2), D(3, 1)), "has 2 rows but b has 3"), (Sample(D(2, 2, 2), D(3, 2, 1)), "broadcast")]


def _diagonal(shape):
    rows, columns = shape[-2:] if len(shape) > 1 else (1, 1)
    return (np.eye(rows, columns) * 12 * np.arange(1, columns + 1)).astype(np.int8).reshape(shape[-2:] or ())


def _raised(a):
    return a + torch.tensor(_diagonal(a.shape))


def _hermitian(a):
    lower = a.tril(-1)
    return lower + lower.mH + torch.diag_embed(a.diagonal(dim1=-2, dim2=-1).real)


def _by_precision(sample):
    """In single precision, torch's second derivatives lose more digits than the table allows."""
    for types, order in ((_DOUBLE, sample.order), ((torch.float32, torch.complex64), 1)):
        yield Sample(*sample.args, only=[x for x in types if x in sample.only], order=order, **sample.kwargs)


def _row(name, reference, samples, refusals=(), call=None, gives=same, **facts):
    """`name` is the op's, and after a space that of one of its results. `call` takes the op and the client."""
    op = f"linalg.{name.split()[0]}"

    def method(remote, a, *others, **options):
        a = remote.to(remote.add(a, _diagonal(a.shape)), a.dtype) if a.ndim > 1 else a
        apply = partial(remote._apply, op)
        return call(apply, remote, a, *others, **options) if call else apply(a, *others, **options)

    def refer(a, *others, **options):
        return reference(_raised(a), *others, **options)

    samples = [each for sample in samples for each in _by_precision(sample)]
    return Row(f"linalg.{name}", refer, samples, refusals, gives, _REFUSED, method=method, op=op, **facts)


def _each(operands, **options):
    return [Sample(*(each if isinstance(each, tuple) else [each]), **options) for each in operands]


def _with_arbitrary_phase(operands):
    """Op by op, a second derivative has two parts that each depend on the phase, which torch refuses."""
    return [*_each(operands, only=FLOATS), *_each(operands, only=COMPLEX, order=1)]


def _result(position, magnitude=False):
    def call(apply, remote, *operands, **options):
        found = apply(*operands, **options)
        found = found[position] if isinstance(found, tuple) else found
        return remote.real(remote.mul(found, remote.conj(found))) if magnitude else found

    return call


def _squared(x):
    return (x * x.conj()).real


def _solved(a, b):
    return torch.linalg.inv(a) @ b


def _solved_triangular(a, b, upper=False, unit_diagonal=False):
    triangle = a.triu(int(unit_diagonal)) if upper else a.tril(-int(unit_diagonal))
    return _solved(triangle + unit_diagonal * torch.eye(a.shape[-1]), b)


def _pivots(a, swaps):
    """The first row trades places with the last, if it `swaps`."""
    rows = a.shape[-2]
    return np.broadcast_to(np.int32([rows if swaps else 1, *range(2, rows + 1)]), a.shape[:-1]).copy()


def _with_pivots(swaps):
    return lambda apply, remote, a, b, **options: apply(a, _pivots(a, swaps), b, **options)


def _unit_lower(a):
    return a.tril(-1) + torch.eye(a.shape[-1])


def _lu_solved(factors, b, adjoint=False):
    last = factors.shape[-1] - 1
    a = (_unit_lower(factors) @ factors.triu())[..., [last, *range(1, last), 0], :]
    return _solved(a.mH if adjoint else a, b)


def _ldl_solved(factors, b, hermitian=False):
    lower, diagonal = _unit_lower(factors), factors.diagonal(dim1=-2, dim2=-1)[..., None, :]
    return _solved(lower * diagonal.real @ lower.mH if hermitian else lower * diagonal @ lower.mT, b)


def _permutation(remote, x, rows):
    return remote._apply("linalg.permutation", remote.add(remote.ne(x, 0), 2), rows=rows)


def _swapped_columns(x, rows):
    matrices = torch.eye(rows, dtype=torch.bool).repeat(len(x), 1, 1)
    for matrix, others in zip(matrices, ((x != 0) + 1).tolist(), strict=True):
        for column, other in enumerate(others):
            matrix[:, [column, other]] = matrix[:, [other, column]]
    return matrices


def _reflections(reflectors, tau):
    """Their product, as a whole square matrix."""
    identity = torch.eye(reflectors.shape[-2], dtype=tau.dtype)
    product = identity.expand(*tau.shape[:-1], -1, -1)
    for k in range(tau.shape[-1]):
        v = (reflectors.tril(-1)[..., k] + identity[k])[..., None]
        product = product @ (identity - tau[..., k, None, None] * v @ v.mH)
    return product


def _pinv(apply, remote, a, **options):
    return apply(a, np.zeros(()), np.full(a.shape[:-2], 1e-5), **options)


def _pseudo_inverse(a, hermitian=False):
    a = _hermitian(a) if hermitian else a
    return _solved(a.mH @ a, a.mH) if a.shape[-2] >= a.shape[-1] else _solved(a @ a.mH, a).mH


def _cubes(apply, remote, a, **options):
    """The order of the eigenvalues is arbitrary too."""
    values = _result(0)(apply, remote, a, **options)
    return remote.sum(remote.mul(values, remote.mul(values, values)), -1)


def _eigenvector_weights(apply, remote, a):
    return remote.sum(_result(1, magnitude=True)(apply, remote, a), -1)


def _small_exponent(apply, remote, a):
    return apply(remote.to(remote.div(a, 32), a.dtype))


ROWS = [
    _row("solve", _solved, _each(_SYSTEMS), _NO_SYSTEM),
    _row(
        "solve_triangular",
        _solved_triangular,
        [*_each(_SYSTEMS), *_each(_SYSTEMS[:2], upper=True, unit_diagonal=True)],
        _NO_SYSTEM,
    ),
    _row("lu_factor", lambda a: torch.linalg.lu_factor(a)[0], _each(_MATRICES), _NO_MATRIX, _result(0)),
    _row(
        "lu_solve",
        _lu_solved,
        [*_each(_SYSTEMS), *_each(_SYSTEMS[:2], adjoint=True)],
        _NO_SYSTEM,
        _with_pivots(swaps=True),
    ),
    Row(
        "linalg.permutation",
        _swapped_columns,
        [Sample(D(4, 3), rows=3), Sample(D(2, 2), rows=4), Sample(D(2, 0), rows=2)],
        [(Sample(D(2, 3), rows=2), "at most 2 entries")],
        boolean,
        method=_permutation,
    ),
    _row("cholesky", lambda a: torch.linalg.cholesky(_hermitian(a)), _each(_SQUARES), _NOT_SQUARE, _result(0)),
    _row(
        "ldl_factor",
        lambda a: torch.linalg.ldl_factor(a.detach())[0],
        _each(_SQUARES),
        _NOT_SQUARE,
        _result(0),
        is_differentiable=False,
    ),
    _row(
        "ldl_solve",
        _ldl_solved,
        [*_each(_SYSTEMS), *_each(_SYSTEMS[:1], hermitian=True)],
        _NO_SYSTEM,
        _with_pivots(swaps=False),
        is_differentiable=False,
    ),
    _row("det", torch.linalg.det, _each(_SQUARES), _NOT_SQUARE),
    _row("slogdet", lambda a: torch.linalg.det(a).abs().log(), _each(_SQUARES), _NOT_SQUARE, _result(1), real),
    _row("slogdet sign", lambda a: torch.linalg.det(a).sgn(), _each(_SQUARES[:1]), call=_result(0)),
    _row("matrix_exp", lambda a: torch.linalg.matrix_exp(a / 32), _each(_SQUARES), _NOT_SQUARE, _small_exponent),
    _row(
        "qr",
        lambda a, complete=False: torch.linalg.qr(a)[0],
        [*_each(_MATRICES), Sample(D(2, 3), complete=True)],
        _NO_MATRIX,
        _result(0),
    ),
    _row("qr r", lambda a: torch.linalg.qr(a)[1], _each(_MATRICES[:2]), call=_result(1)),
    _row(
        "geqrf", lambda a: torch.geqrf(a.detach())[0], _each(_MATRICES), _NO_MATRIX, _result(0), is_differentiable=False
    ),
    _row(
        "householder_product",
        lambda a, tau: _reflections(a, tau)[..., : a.shape[-1]],
        _each([(D(3, 2), D(2, values="above one")), (D(2, 3, 3), D(2, 1, values="above one"))]),
        [(Sample(D(2, 3), D(2)), "no more columns than rows"), (Sample(D(3, 2), D(3)), "tau must")],
    ),
    _row(
        "ormqr",
        lambda a, tau, b, adjoint=False: (_reflections(a, tau).mH if adjoint else _reflections(a, tau)) @ b,
        [
            Sample(D(3, 2), D(2, values="above one"), D(3, 4)),
            Sample(D(2, 3, 1), D(2, 1, values="above one"), D(2, 3, 2), adjoint=True, only=_DOUBLE),
        ],
        [(Sample(D(3, 2), D(1), D(3, 1)), "an entry for each reflector")],
    ),
    _row(
        "eigh",
        lambda a, vectors, upper=False: torch.linalg.eigvalsh(_hermitian(a.mH if upper else a)),
        [*_each(_SQUARES, vectors=False), *_each(_SQUARES[:1], vectors=True, upper=True)],
        _NOT_SQUARE,
        _result(0),
        real,
    ),
    _row(
        "eigh vectors",
        lambda a: _squared(torch.linalg.eigh(_hermitian(a))[1]),
        _with_arbitrary_phase(_SQUARES[:2]),
        call=_result(1, magnitude=True),
        gives=real,
    ),
    _row(
        "eig",
        lambda a, vectors: (a @ a @ a).diagonal(dim1=-2, dim2=-1).sum(-1) + 0j,
        [*_each(_SQUARES, vectors=False), *_each(_SQUARES[:1], vectors=True)],
        _NOT_SQUARE,
        _cubes,
        spectrum,
    ),
    _row(
        "eig vectors",
        lambda a: _squared(torch.linalg.eig(a)[1]).sum(-1),
        _with_arbitrary_phase(_SQUARES[:2]),
        call=_eigenvector_weights,
        gives=real,
    ),
    _row(
        "svd",
        lambda a, **options: torch.linalg.svdvals(a),
        [*_each(_MATRICES, vectors=False), *_each(_MATRICES[:2], complete=True)],
        _NO_MATRIX,
        _result(0),
        real,
    ),
    *(
        _row(
            f"svd {name}",
            lambda a, name=name: _squared(getattr(torch.linalg.svd(a, full_matrices=False), name)),
            _with_arbitrary_phase(_MATRICES[:2]),
            call=_result(position, magnitude=True),
            gives=real,
        )
        for position, name in ((1, "U"), (2, "Vh"))
    ),
    _row("pinv", _pseudo_inverse, [*_each(_MATRICES), Sample(D(3, 3), hermitian=True)], _NO_MATRIX, _pinv),
    _row(
        "lstsq",
        lambda a, b: _pseudo_inverse(a) @ b,
        _each([(D(4, 2), D(4, 3)), (D(2, 2, 3), D(2, 2, 1)), (D(0, 2, 2), D(0, 2, 1))]),
        _NO_SYSTEM,
        _result(0),
    ),
]
