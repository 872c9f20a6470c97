"""Dense solves, determinants and decompositions, by `torch.linalg`.

LAPACK trusts its pivots, and its iterations may hang or crash on NaN, so such operands are made safe first.
"""

from collections.abc import Callable
from functools import partial, wraps
from itertools import count
from typing import Any

import torch
from torch import Tensor

from gradwire_protos.errors import InvalidArgument, LinAlgError
from gradwire_server import backend
from gradwire_server.kernels.linalg.decompositions_usage import USAGES
from gradwire_server.kernels.linalg.matrix_batches import Batched, Results, in_pieces, solve_in_pieces
from gradwire_server.kernels.registry import Context, kernel
from gradwire_server.torch_types import TORCH

_SINGULAR = "is singular: its pivot {} is zero"
_INDEFINITE = "is not positive definite: its leading minor of order {} is not"
# What the first derivative of a singular determinant takes, in copies of its matrix. The second takes as many again.
_SINGULAR_COPIES = 28
# For the second derivative of a determinant within so many roundings of 0, torch takes an SVD, and these copies.
_TINY_ROUNDINGS, _TINY_COPIES = 100, 10

Triangle = Callable[[Tensor], Tensor]
Forward = Callable[..., Tensor | Results]


def _kernel(forward: Forward) -> Forward:
    """Registers the op of the function's name."""

    @wraps(forward)
    def unless_empty(context: Context, a: Tensor, *others: Tensor, **params: Any) -> Tensor | Results:
        # A batch of empty matrices may be so long that walking it would never end.
        if not a.numel() and all(0 in spec.shape for spec in context.results):
            return tuple([a.new_zeros(spec.shape, dtype=TORCH[spec.dtype]) for spec in context.results])
        return forward(context, a, *others, **params)

    name = forward.__name__
    return kernel(f"linalg.{name}", promotes=False, multiplies=True, usage=USAGES[name])(unless_empty)


def _each(context: Context, function: Batched, a: Tensor, *others: Tensor) -> Results:
    return in_pieces(context, function, a.shape[:-2], a, *others)


def _expect_success(context: Context, info: Tensor, fault: str) -> None:
    """`fault` is a predicate of the matrix, with a place for its `info`."""

    def explain() -> InvalidArgument:
        codes = info.flatten().cpu()
        first = int(codes.nonzero()[0])
        subject = f"matrix {first} of the batch" if info.ndim else "the matrix"
        return LinAlgError(f"{subject} {fault.format(int(codes[first]))}")

    context.expectations.expect((info == 0).all(), explain)


def _factorised(context: Context, function: Batched, a: Tensor, fault: str, check: bool) -> Results:
    """The last result of `function` is LAPACK's `info`."""
    results = _each(context, function, a)
    if check:
        _expect_success(context, results[-1], fault)
    return results


def _finite(context: Context, a: Tensor, read: Triangle | None = None) -> Tensor:
    """On a GPU the step goes on after a failure, so there a bad matrix becomes zeros."""
    if not a.numel():
        return a
    values = read(a.detach()) if read else a.detach()
    parts = torch.view_as_real(values.resolve_conj()) if a.is_complex() else values[..., None]
    has_bad = ~torch.linalg.vector_norm(parts, torch.inf, (-3, -2, -1)).isfinite()
    _expect_success(context, has_bad, "holds NaN or infinity")
    return a.masked_fill(has_bad[..., None, None], 0) if backend.active().is_for_gpu else a


def _safe_pivots(context: Context, pivots: Tensor, is_valid: Tensor) -> Tensor:
    holds = is_valid.all()
    context.expectations.expect(holds, lambda: InvalidArgument("the pivots are not those of a factorisation"))
    return torch.where(holds, pivots, 1).int()


def _row_swaps(context: Context, pivots: Tensor, rows: int) -> Tensor:
    pivots = pivots.long()
    return _safe_pivots(context, pivots, (pivots >= 1) & (pivots <= rows))


def _from_triangle(a: Tensor, read: Triangle = Tensor.tril) -> Tensor:
    """torch's gradient is that of a function of the whole Hermitian matrix, though it reads only this triangle."""
    if not a.requires_grad:
        return a
    half = read(a)
    both = half + half.mH
    both.diagonal(dim1=-2, dim2=-1).mul_(0.5)
    return both


@_kernel
def solve(context: Context, a: Tensor, b: Tensor) -> Tensor:
    x, info = solve_in_pieces(context, torch.linalg.solve_ex, a, b)
    _expect_success(context, info, _SINGULAR)
    return x


@_kernel
def solve_triangular(context: Context, a: Tensor, b: Tensor, *, upper: bool, unit_diagonal: bool) -> Results:
    return solve_in_pieces(
        context, partial(torch.linalg.solve_triangular, upper=upper, unitriangular=unit_diagonal), a, b
    )


@_kernel
def lu_factor(context: Context, a: Tensor, *, check: bool) -> Results:
    return _factorised(context, torch.linalg.lu_factor_ex, a, _SINGULAR, check)


@_kernel
def lu_solve(context: Context, factors: Tensor, pivots: Tensor, b: Tensor, *, adjoint: bool) -> Results:
    pivots = _row_swaps(context, pivots, factors.shape[-1])
    return solve_in_pieces(context, partial(torch.linalg.lu_solve, adjoint=adjoint), factors, pivots, b)


@_kernel
def permutation(context: Context, pivots: Tensor, *, rows: int) -> Tensor:
    def unpack(factors: Tensor, pivots: Tensor) -> Tensor:
        return torch.lu_unpack(factors, pivots, unpack_data=False)[0].bool()

    # torch reads only the shape of the factors.
    factors = context.tensor(0, torch.float32).expand(*pivots.shape[:-1], rows, pivots.shape[-1])
    return _each(context, unpack, factors, _row_swaps(context, pivots, rows))[0]


@_kernel
def cholesky(context: Context, a: Tensor, *, check: bool) -> Results:
    return _factorised(context, lambda a: torch.linalg.cholesky_ex(_from_triangle(a)), a, _INDEFINITE, check)


def _on_host(function: Batched, **options: bool) -> Batched:
    """cuSOLVER has no LDL factorisation of Hermitian matrices, and takes the others one at a time."""

    def moved(*operands: Tensor) -> Results:
        found = function(*[x.detach().cpu() for x in operands], **options)
        return tuple([x.to(operands[0].device) for x in ([found] if isinstance(found, Tensor) else found)])

    return moved


@_kernel
def ldl_factor(context: Context, a: Tensor, *, hermitian: bool, check: bool) -> Results:
    return _factorised(context, _on_host(torch.linalg.ldl_factor_ex, hermitian=hermitian), a, _SINGULAR, check)


@_kernel
def ldl_solve(context: Context, factors: Tensor, pivots: Tensor, b: Tensor, *, hermitian: bool) -> Results:
    pivots, rows = pivots.long(), factors.shape[-1]
    # A block of two rows has two negative pivots, and LAPACK reads the second row without looking at its pivot.
    is_negative = pivots < 0
    opens_block = is_negative.cumsum(-1) % 2 == 1
    is_valid = (pivots != 0) & (pivots >= -rows) & (pivots <= rows) & (is_negative | ~opens_block)
    pivots = _safe_pivots(context, pivots, is_valid & ~opens_block[..., -1:])
    return solve_in_pieces(context, _on_host(torch.linalg.ldl_solve, hermitian=hermitian), factors, pivots, b)


def _regular_determinant(a: Tensor) -> Tensor:
    """It keeps singular matrices from torch's formulas, whose second derivatives would be NaN."""
    is_singular = torch.linalg.det(a.detach()) == 0
    identity = torch.eye(a.shape[-1], device=a.device)
    return torch.where(is_singular, 0, torch.linalg.det(torch.where(is_singular[..., None, None], identity, a)))


def _reserve_for_higher_orders(context: Context, a: Tensor, second: int) -> None:
    """Each backward pass that will be differentiated in turn reserves for the next, which takes three times as much."""
    amounts, reserve = (second * 3**order for order in count()), context.budget.reserve
    a.register_hook(lambda cotangent: reserve(next(amounts)) if torch.is_grad_enabled() else None)


def _determinant(context: Context, a: Tensor) -> Tensor:
    """torch gives a singular matrix a gradient of zero, where the right one is its matrix of cofactors.

    A determinant is affine along any matrix of rank one, so it is the mean of those at a step to either side. Steps
    along the last two pairs of singular vectors make the matrix regular, unless its first two derivatives do vanish.
    """
    found: Tensor = torch.linalg.det(a)
    if not (a.requires_grad and (found.detach().abs() < _TINY_ROUNDINGS * torch.finfo(a.dtype).eps).any()):
        return found
    # The vectors beside each matrix count where it is small.
    is_singular, copy_bytes = found.detach() == 0, a.nbytes + a[..., 0].nbytes
    if not is_singular.any():
        _reserve_for_higher_orders(context, a, _TINY_COPIES * copy_bytes)
        return found
    context.budget.reserve(_SINGULAR_COPIES * copy_bytes)
    _reserve_for_higher_orders(context, a, _SINGULAR_COPIES * copy_bytes)
    singular = torch.where(is_singular[:, None, None], a, 0)
    u, values, vh = torch.linalg.svd(singular.detach().nan_to_num(0, 0, 0))
    # It must not cancel any singular value.
    step = torch.where(values[:, :1] > 0, 2 * values[:, :1], 1)[..., None]
    signs = torch.tensor([[1, 1], [1, -1], [-1, 1], [-1, -1]], device=a.device)[:, None, None, : a.shape[-1]]
    mean = _regular_determinant(singular + (step * u[..., -2:] * signs) @ vh[:, -2:]).mean(0)
    return torch.where(is_singular, mean - mean.detach(), _regular_determinant(a))


@_kernel
def det(context: Context, a: Tensor) -> Results:
    return _each(context, partial(_determinant, context), a)


@_kernel
def slogdet(context: Context, a: Tensor) -> Results:
    return _each(context, torch.linalg.slogdet, a)


@_kernel
def matrix_exp(context: Context, a: Tensor) -> Results:
    return _each(context, torch.linalg.matrix_exp, a)


@_kernel
def qr(context: Context, a: Tensor, *, complete: bool) -> Results:
    return _each(context, partial(torch.linalg.qr, mode="complete" if complete else "reduced"), a)


@_kernel
def geqrf(context: Context, a: Tensor) -> Results:
    return _each(context, torch.geqrf, a.detach())


@_kernel
def householder_product(context: Context, reflectors: Tensor, tau: Tensor) -> Results:
    return _each(context, torch.linalg.householder_product, reflectors, tau)


@_kernel
def ormqr(context: Context, reflectors: Tensor, tau: Tensor, b: Tensor, *, adjoint: bool) -> Results:
    return _each(context, partial(torch.ormqr, transpose=adjoint), reflectors, tau, b)


@_kernel
def eigh(context: Context, a: Tensor, *, upper: bool, vectors: bool) -> Results:
    decompose = partial(torch.linalg.eigh if vectors else torch.linalg.eigvalsh, UPLO="U" if upper else "L")
    read = Tensor.triu if upper else Tensor.tril
    return _each(context, lambda a: decompose(_from_triangle(a, read)), _finite(context, a, read))


@_kernel
def eig(context: Context, a: Tensor, *, vectors: bool) -> Results:
    return _each(context, torch.linalg.eig if vectors else torch.linalg.eigvals, _finite(context, a))


@_kernel
def svd(context: Context, a: Tensor, *, vectors: bool, complete: bool) -> Results:
    def with_vectors(a: Tensor) -> Results:
        u, values, vh = torch.linalg.svd(a, full_matrices=complete)
        return values, u, vh

    return _each(context, with_vectors if vectors else torch.linalg.svdvals, _finite(context, a))


def _pseudo_inverse(a: Tensor, **options: Any) -> Tensor:
    """For a tall matrix, torch's gradient would build a square one with as many rows."""
    is_tall = a.shape[-2] > a.shape[-1]
    inverse: Tensor = torch.linalg.pinv(a.mT if is_tall else a, **options)
    return inverse.mT if is_tall else inverse


@_kernel
def pinv(context: Context, a: Tensor, atol: Tensor, rtol: Tensor, *, hermitian: bool) -> Results:
    def invert(a: Tensor, atol: Tensor, rtol: Tensor) -> Tensor:
        return _pseudo_inverse(_from_triangle(a) if hermitian else a, atol=atol, rtol=rtol, hermitian=hermitian)

    tolerances = [each.detach().double().expand(a.shape[:-2]) for each in (atol, rtol)]
    return _each(context, invert, _finite(context, a, Tensor.tril if hermitian else None), *tolerances)


def _least_squares(a: Tensor, b: Tensor, rtol: float) -> Results:
    """By the SVD, since CUDA has no other driver for a deficient rank, and `gelsy` differs from run to run in torch."""
    u, values, vh = torch.linalg.svd(a, full_matrices=False)
    fixed = values.detach()
    counts = fixed > rtol * fixed[..., :1]
    # Applying the factors in turn keeps the residual small, as a product with the pseudo-inverse does not.
    scaled = (u.detach().mH @ b.detach()) / fixed[..., None]
    x = vh.detach().mH @ scaled.masked_fill_(~counts[..., None], 0)
    if a.requires_grad or b.requires_grad:
        # The pseudo-inverse has a gradient where singular values repeat, and the factors have none.
        plain = _pseudo_inverse(a, rtol=rtol) @ b
        x = x + (plain - plain.detach())
    return x, counts.sum(-1), values


@_kernel
def lstsq(context: Context, a: Tensor, b: Tensor, *, rtol: float) -> Results:
    return _each(context, partial(_least_squares, rtol=rtol), _finite(context, a), b)
