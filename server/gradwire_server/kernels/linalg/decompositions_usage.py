"""The memory of the dense solves and decompositions, as measured for torch's functions and their gradient formulas."""

from dataclasses import dataclass, replace
from math import prod

from gradwire_protos.ir.spec import Spec
from gradwire_server import backend
from gradwire_server.kernels.linalg.matrix_batches import piece_length
from gradwire_server.kernels.usage import Keeps, Sizes, Usage, Use, elements

# MKL's blocked routines take panels of about this many columns, and pack them for its products.
_PANEL = 192
# cuSOLVER works on copies, and on the matrices of a batch at the same time.
_CUDA_COPIES = 3


def _bytes(*specs: Spec) -> int:
    return sum([spec.values_bytes for spec in specs])


@dataclass(frozen=True)
class _Needs:
    # What the forward step takes, and what it keeps for the gradient, in copies of the first operand.
    forward: float = 0
    kept: float = 0
    # LAPACK's workspace for one matrix, in squares of its shorter side.
    squares: float = 0
    # These fields of `Use`, in copies of the largest operand or result.
    backward: float = 0
    graph: float = 0
    second: float = 0
    # Whether the last operand holds right-hand sides, and how often the forward step copies those.
    solves: bool = False
    sides: float = 0
    # Whether it first looks for NaN, which may take a copy of the whole batch.
    checks: bool = False

    def __call__(self, sizes: Sizes) -> Use:
        a, b, first = sizes.operands[0], sizes.operands[-1], sizes.results[0]
        (rows, columns), itemsize = a.shape[-2:], max(a.dtype.itemsize, first.dtype.itemsize)
        is_stretched = self.solves and prod(a.shape[:-2]) != 1
        count = max(prod((first if is_stretched else a).shape[:-2]), 1)
        matrices = count * rows * columns * itemsize
        given, made = _bytes(*sizes.operands), _bytes(*sizes.results)
        unit = max(matrices, *map(_bytes, (*sizes.operands, *sizes.results)))
        other_columns = elements(first) // max(count * first.shape[-2], 1) if self.solves else 0
        share = min(piece_length((rows, columns), other_columns) / count, 1)
        panels = min(_PANEL * (rows + columns + other_columns) * itemsize, unit / count)
        workspace = self.squares * min(rows, columns) ** 2 * itemsize + panels
        if is_cuda := backend.active().is_cuda:
            workspace = (workspace * count + _CUDA_COPIES * unit) * share
        # Operands are copied if they broadcast, or if their batch becomes columns.
        copied = (first.values_bytes + matrices * is_stretched) * (self.solves and a.shape[:-2] != b.shape[:-2])
        # The results of the pieces are joined, and so are their gradients.
        joined_results, joined_gradients = (made, given) if share < 1 else (0, 0)
        # Pivots, signs and checks take a few words for each row, which counts where matrices are tiny.
        words = 16 * count * (rows + 1)
        piece = (self.forward * matrices + self.sides * _bytes(b, first) / 2 + words) * share + workspace
        piece = max(piece, matrices * self.checks) + matrices * (self.checks and is_cuda)
        kept = self.kept * matrices + copied + joined_results
        return Use(
            forward=piece + (kept if sizes.is_differentiated else copied + joined_results),
            backward=self.backward * unit * share + panels + copied + joined_gradients,
            kept=kept,
            keeps=Keeps.BOTH,
            graph=self.graph * unit + joined_gradients,
            second=self.second * unit * share + panels + copied + joined_gradients + joined_results,
            casts=0,
        )


def _row_squares(sizes: Sizes) -> int:
    """Some formulas build a square matrix with as many rows, however few columns there are."""
    a = sizes.operands[0]
    return prod(a.shape[:-1]) * a.shape[-2] * a.dtype.itemsize


def _plus(use: Use, backward: float, graph: float) -> Use:
    return use._replace(backward=use.backward + backward, graph=(use.graph or 0) + graph)


def _lu_use(sizes: Sizes) -> Use:
    square = _row_squares(sizes)
    return _plus(_Needs(backward=5, graph=3, second=1)(sizes), 1.25 * square, 2 * square)


def _reflecting(needs: _Needs) -> Usage:
    """The gradient applies the reflectors one by one, and a second derivative keeps what each has left."""

    def use(sizes: Sizes) -> Use:
        square, count = _row_squares(sizes), sizes.operands[1].shape[-1]
        return _plus(needs(sizes), 3.25 * square, (3 * count + 4) * square)

    return use


def _by_vectors(with_vectors: _Needs, without: _Needs) -> Usage:
    """A gradient needs the vectors in any case."""
    with_vectors, without = replace(with_vectors, checks=True), replace(without, checks=True)

    def use(sizes: Sizes) -> Use:
        if not sizes.params["vectors"]:
            return (without if sizes.is_differentiated else _Needs(forward=1.75, checks=True))(sizes)
        return with_vectors(sizes)

    return use


def _svd_use(sizes: Sizes) -> Use:
    """The gradient ignores the columns by which a complete `u` or `vh` outgrows the matrix."""
    rows, columns = sizes.x.shape[-2:]
    scale = min(rows, columns) / max(rows, columns, 1) if sizes.params["complete"] else 1
    with_vectors = _Needs(2.5, 1, 2.5, backward=10 * scale, graph=6 * scale, second=5 * scale + 0.25)
    return _by_vectors(with_vectors, _Needs(3, 3, 3, backward=3, graph=5, second=7))(sizes)


def _least_squares_use(sizes: Sizes) -> Use:
    """Most of the gradient's work is on the matrix, which may be far smaller than the right-hand sides."""
    scale = sizes.x.values_bytes / max(sizes.largest, 1)
    return _Needs(3, 5, 3, 2 + 14 * scale, 1 + 9 * scale, 1 + 9 * scale, solves=True, sides=2, checks=True)(sizes)


def _permutation_use(sizes: Sizes) -> Use:
    """torch makes the matrices of floats, and on the way the order of their rows."""
    shape = sizes.results[0].shape
    return Use(5 * prod(shape) + 32 * prod(shape[:-1]), casts=0)


_DETERMINANT = _Needs(forward=1, kept=1, backward=3, graph=1.5, second=1.5)
USAGES: dict[str, Usage] = {
    "solve": _Needs(forward=1.5, kept=1, backward=1.25, graph=0.5, second=0.5, solves=True),
    "solve_triangular": _Needs(forward=0.5, backward=0.5, second=1, solves=True),
    "lu_factor": _lu_use,
    "lu_solve": _Needs(forward=1, backward=5.5, graph=3.5, second=4.5, solves=True),
    "permutation": _permutation_use,
    "cholesky": _Needs(forward=0.5, kept=1, backward=3, graph=1, second=1),
    "ldl_factor": _Needs(forward=0.5),
    "ldl_solve": _Needs(forward=1.5, solves=True),
    "det": _DETERMINANT,
    "slogdet": _DETERMINANT,
    "matrix_exp": _Needs(forward=13, backward=62, graph=24, second=216),
    "qr": _Needs(forward=2, backward=4.5, graph=1, second=1),
    "geqrf": _Needs(forward=1),
    "householder_product": _reflecting(_Needs(forward=0.5, backward=9.5, second=5)),
    "ormqr": _reflecting(_Needs(forward=2, backward=11, second=4, solves=True)),
    "eigh": _by_vectors(_Needs(2, 1, 2.25, backward=7, graph=4, second=4.5), _Needs(3, 3, 2, 3, graph=3, second=5)),
    "eig": _by_vectors(_Needs(1.5, 1, 1, backward=9, graph=5, second=5.5), _Needs(3, 3, 1.5, 5, graph=4, second=4)),
    "svd": _svd_use,
    "pinv": _Needs(forward=5, kept=2, squares=4, backward=18, graph=8, second=9, checks=True),
    "lstsq": _least_squares_use,
}
