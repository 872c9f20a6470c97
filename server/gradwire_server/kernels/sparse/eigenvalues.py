"""A few eigenvalues or singular values of a sparse matrix, with their vectors."""

from collections.abc import Sequence

import torch
from torch import Tensor

from gradwire_protos.errors import InvalidArgument
from gradwire_server.kernels.registry import Context, kernel
from gradwire_server.kernels.usage import Keeps, Sizes, Use, elements
from gradwire_server.solvers import checks, set_ups
from gradwire_server.solvers.bases import EQUAL_WITHIN, canonical_rotation, groups_of, phases
from gradwire_server.solvers.eigen_gradients import Eigenpairs, Product
from gradwire_server.solvers.operands import MatrixOperand, itemsize_of, operator_bytes
from gradwire_server.solvers.operators import EPS, Operator
from gradwire_server.solvers.pencils import GramPencil, MatrixPencil
from gradwire_server.solvers.spectra import Spectrum, Target
from gradwire_server.sparse.tensor import Sparse
from gradwire_server.torch_types import TORCH

# A smaller share of the largest singular value is rounding.
_LEAST_SINGULAR_SHARE = 1e-13


def _spectral_use(sizes: Sizes) -> Use:
    """A scaled copy of each matrix, and several of the vectors. The search claims its basis itself."""
    column, k = itemsize_of(sizes) * max(sizes.x.shape), sizes.params["k"]
    vectors = column * k + itemsize_of(sizes) * k * k
    operators = [operator_bytes(sizes, a) for a in sizes.operands]
    matrices = sum([kept for kept, _ in operators]) + itemsize_of(sizes) * sum(map(elements, sizes.operands))
    building = max([building for _, building in operators])
    finding = matrices + max(building, 4 * vectors) + 4 * column
    backward = building + (5 + 3 * len(operators)) * vectors + 10 * column
    return Use(
        finding, backward, matrices + 3 * vectors, Keeps.NOTHING, 8 * vectors, backward, casts=0, derives_forms=True
    )


def _key(context: Context, matrices: Sequence[MatrixOperand], *options: object) -> bytes:
    """The pairs are cached as a set-up is, since a gradient's call starts by finding them again."""
    digests = [set_ups.fingerprint(context.budget, x.operator)[1] for x in matrices]
    return set_ups.digest(*digests, repr(options).encode())


def _eps(context: Context) -> float:
    return torch.finfo(TORCH[context.result.dtype]).eps


@kernel("sparse.eigsh", "sparse.eigsh_generalized", promotes=False, usage=_spectral_use)
def eigsh(
    context: Context, a: Sparse, m: Sparse | None = None, *, k: int, which: str, sigma: float | None
) -> tuple[Tensor, Tensor]:
    stiffness, mass = MatrixOperand.of(context, "a", a), None if m is None else MatrixOperand.of(context, "m", m)
    # The largest values are the lowest of the negated matrix.
    factor = (-1 if which == "LA" else 1) / stiffness.operator.unit
    matrices, weights = [stiffness], None
    mass_times: Product | None = None
    if m is not None and mass is not None:
        slack = checks.hermitian_slack(m.values.dtype)
        weights = checks.hermitian_part(context.budget, mass.operator, slack, "m")
        checks.require_semidefinite(context.budget, weights, slack)
        matrices, mass_times = [stiffness, mass], lambda tensors, x: mass.hermitian_product(tensors[1], x)
    scaled = checks.hermitian_part(
        context.budget, stiffness.operator, checks.hermitian_slack(a.values.dtype), "a", factor
    )
    pencil = MatrixPencil(context.budget, scaled, weights, "sparse.eigsh")
    if pencil.lacks_mass and sigma is None and which != "SA":
        raise InvalidArgument('m has a zero on its diagonal, so the largest values are infinite; ask for "SA" or sigma')
    target: Target = "magnitude" if which == "LM" else "lowest"
    if sigma is not None:
        # The lowest can be found without a factorisation.
        target = "lowest" if sigma * factor <= pencil.lower_bound else sigma * factor
    spectrum = Spectrum(pencil, k, target, "sparse.eigsh")

    def find() -> tuple[Tensor, Tensor]:
        values, vectors = spectrum.find()
        return values, vectors @ canonical_rotation(spectrum.groups(values, vectors), vectors)

    def times(tensors: Sequence[Tensor], x: Tensor) -> Tensor:
        return stiffness.hermitian_product(tensors[0], x) * factor

    values, vectors = set_ups.cached(context.budget, _key(context, matrices, "eigsh", k, which, sigma), find)
    pairs = Eigenpairs(spectrum, times, mass_times, values, vectors.view(-1, k), _eps(context))
    values, vectors = pairs.apply(*[x.values for x in matrices])
    values, vectors = values / factor, vectors * phases(vectors)
    return (values.flip(0), vectors.flip(1)) if factor < 0 else (values, vectors)


@kernel("sparse.svds", promotes=False, usage=_spectral_use)
def svds(context: Context, a: Sparse, *, k: int) -> tuple[Tensor, Tensor, Tensor]:
    """The vectors of the shorter side are those of a Gram matrix, and `a` takes them to the others."""
    matrix, is_wide = MatrixOperand.of(context, "a", a), a.shape[0] < a.shape[1]
    unit = matrix.operator.unit
    scaled = Operator(matrix.operator.matrix, matrix.operator.values / unit)
    tall, adjoint = (scaled.adjoint, scaled) if is_wide else (scaled, scaled.adjoint)
    spectrum = Spectrum(GramPencil(context.budget, tall, adjoint), k, "lowest", "sparse.svds")

    def find() -> tuple[Tensor, Tensor, Tensor]:
        _, basis = spectrum.find()
        # This keeps the digits that squaring loses, and gives orthonormal vectors even for a value of zero.
        orthonormal, triangle = torch.linalg.qr(tall(basis))
        long, sizes, right = torch.linalg.svd(triangle)
        short = basis @ right.mH
        rotation = canonical_rotation(groups_of(sizes, sizes * EQUAL_WITHIN + 16 * EPS * sizes[0]), short)
        return orthonormal @ (long @ rotation), sizes, short @ rotation

    def image(values: Tensor, x: Tensor) -> Tensor:
        return matrix.product(values, x, is_wide) / unit

    def times(tensors: Sequence[Tensor], x: Tensor) -> Tensor:
        return matrix.product(tensors[0], image(tensors[0], x), not is_wide) / -unit

    long, sizes, short = set_ups.cached(context.budget, _key(context, [matrix], "svds", k), find)
    long, short = long.view(-1, k), short.view(-1, k)
    if matrix.values.requires_grad:
        squares, short = Eigenpairs(spectrum, times, None, -sizes.square(), short, _eps(context)).apply(matrix.values)
        # As for `abs`, a value of zero passes no gradient.
        is_resolved = sizes > _LEAST_SINGULAR_SHARE * sizes[0]
        followed = torch.where(is_resolved, -squares, 1).sqrt()
        sizes = _with_gradient_of(followed * is_resolved, sizes)
        long = _with_gradient_of(image(matrix.values, short) * (is_resolved / followed), long)
    phase = phases(short)
    u, v = (short * phase, long * phase) if is_wide else (long * phase, short * phase)
    return u, sizes * unit, v.mH.resolve_conj()


def _with_gradient_of(formula: Tensor, value: Tensor) -> Tensor:
    return value + (formula - formula.detach())
