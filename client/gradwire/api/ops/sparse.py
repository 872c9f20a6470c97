"""`remote.sparse`."""

from typing import Literal

from gradwire.api.ops.base import OpGroup, T, Tensor
from gradwire_protos.ir.dtypes import Number
from gradwire_protos.ops.solvers import Method, Which


class SparseOps(OpGroup):
    """`remote.sparse`: products, softmax and solvers for sparse tensors, whose gradients stay on their patterns."""

    def mm(self, a: T, b: T, reduce: Literal["sum", "mean", "amax", "amin"] = "sum") -> T:
        """`a @ b`, where one or both are sparse. They may be matrices, vectors or 3-D batches.

        The result is sparse only if both are. For a sparse `a` and a dense `b`, `reduce` can replace the sum over
        each row's stored entries by their mean, maximum or minimum.
        """
        if reduce == "sum":
            return self._apply("sparse.mm", a, b)
        return self._apply("sparse.mm_reduce", a, b, reduce=reduce)

    def addmm(self, c: T, a: T, b: T, *, beta: Number = 1, alpha: Number = 1) -> T:
        """`beta * c + alpha * (a @ b)`, with `mm`'s product and a dense `c` that broadcasts. `beta=0` ignores `c`."""
        return self._apply("sparse.addmm", c, a, b, beta=beta, alpha=alpha)

    def sampled_addmm(self, c: T, a: T, b: T, *, beta: Number = 1, alpha: Number = 1) -> T:
        """`beta * c + alpha * (a @ b)` for dense `a` and `b`, computed only on the pattern of `c`."""
        return self._apply("sparse.sampled_addmm", c, a, b, beta=beta, alpha=alpha)

    def softmax(self, x: T, dim: int) -> T:
        """The softmax of the stored entries along `dim`. Entries that are not stored count as minus infinity."""
        return self._apply("sparse.softmax", x, dim=dim)

    def cg(self, a: T, b: T, *, x0: Tensor = None, rtol: float = 1e-6, maxiter: int | None = None) -> T:
        """Solves `a x = b` for a Hermitian positive definite `a`, and one or many right-hand sides.

        Raises `NotConverged` if the true relative residual is above `rtol` after `maxiter` steps, by
        default ten for each row. It starts from `x0`, or from zero. Gradients come from a second solve.
        """
        if x0 is not None:
            return self._apply("sparse.cg_from", a, b, x0, rtol=rtol, maxiter=maxiter)
        return self._apply("sparse.cg", a, b, rtol=rtol, maxiter=maxiter)

    def solve(
        self, a: T, b: T, *, method: Method = "auto", x0: Tensor = None, rtol: float = 1e-6, maxiter: int | None = None
    ) -> T:
        """Solves `a x = b` for any square, non-singular `a`, and one or many right-hand sides.

        The method "auto" chooses a solver and a preconditioner. Each column of the result has `|a x - b| <= rtol *
        |b|`, or `NotConverged` is raised. `rtol=0` asks for all the accuracy that rounding allows. `x0` is a first
        guess.
        """
        if x0 is not None:
            return self._apply("sparse.solve_from", a, b, x0, method=method, rtol=rtol, maxiter=maxiter)
        return self._apply("sparse.solve", a, b, method=method, rtol=rtol, maxiter=maxiter)

    def lstsq(self, a: T, b: T, *, damp: float = 0, rtol: float = 1e-6, maxiter: int | None = None) -> T:
        """The `x` that minimises `|a x - b|^2 + damp^2 |x|^2`, for an `a` of any shape and rank.

        If several do, the one of least norm is returned.
        """
        return self._apply("sparse.lstsq", a, b, damp=damp, rtol=rtol, maxiter=maxiter)

    def eigsh(
        self, a: T, k: int, *, m: Tensor = None, which: Which | None = None, sigma: float | None = None
    ) -> tuple[T, T]:
        """`(values, vectors)`: `k` eigenvalues of a Hermitian `a`, ascending, and their eigenvectors as columns.

        `which` chooses the largest ("LA", the default), the smallest ("SA") or the largest in magnitude ("LM"). With
        `sigma`, they are the nearest to that number. With a mass matrix `m`, they solve `a v = value * m v`.
        """
        which = which or ("LA" if sigma is None else "LM")
        if m is not None:
            return tuple(self._apply("sparse.eigsh_generalized", a, m, k=k, which=which, sigma=sigma))
        return tuple(self._apply("sparse.eigsh", a, k=k, which=which, sigma=sigma))

    def svds(self, a: T, k: int) -> tuple[T, T, T]:
        """`(u, s, vh)` for the `k` largest singular values of `a`, in descending order."""
        return tuple(self._apply("sparse.svds", a, k=k))

    def values(self, x: T) -> T:
        """The stored values as a dense tensor, in row-major order with duplicates added up."""
        return self._apply("sparse.values", x)

    def with_values(self, x: T, values: T) -> T:
        """The pattern of `x` with other values, given in the order of `sparse.values`."""
        return self._apply("sparse.with_values", x, values)
