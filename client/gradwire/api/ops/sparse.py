"""`remote.sparse`."""

from typing import Literal

from gradwire.api.ops.base import OpGroup, T, Tensor
from gradwire_protos.ir.dtypes import Number


class SparseOps(OpGroup):
    def mm(self, a: T, b: T, reduce: Literal["sum", "mean", "amax", "amin"] = "sum") -> T:
        """`a @ b` with one or both sparse, for matrices, vectors and 3-D batches. Sparse only if both are.

        Another `reduce` combines the products of each row's stored entries in that way, for a sparse `a` and dense `b`.
        """
        if reduce == "sum":
            return self._apply("sparse.mm", a, b)
        return self._apply("sparse.mm_reduce", a, b, reduce=reduce)

    def addmm(self, c: T, a: T, b: T, *, beta: Number = 1, alpha: Number = 1) -> T:
        """`beta * c + alpha * (a @ b)` for a dense `c`, which broadcasts. `beta=0` ignores `c`."""
        return self._apply("sparse.addmm", c, a, b, beta=beta, alpha=alpha)

    def sampled_addmm(self, c: T, a: T, b: T, *, beta: Number = 1, alpha: Number = 1) -> T:
        """`beta * c + alpha * (a @ b)` for dense `a` and `b`, computed only on the pattern of `c`."""
        return self._apply("sparse.sampled_addmm", c, a, b, beta=beta, alpha=alpha)

    def softmax(self, x: T, dim: int) -> T:
        """Softmax over the stored entries along `dim`."""
        return self._apply("sparse.softmax", x, dim=dim)

    def cg(self, a: T, b: T, *, x0: Tensor = None, rtol: float = 1e-6, maxiter: int | None = None) -> T:
        """Solves `a x = b` for a Hermitian positive definite `a`, and one or many right-hand sides.

        Raises `NotConverged` if the true relative residual is above `rtol` after `maxiter` steps, by
        default ten for each row. It starts from `x0`, or from zero. Gradients come from a second solve.
        """
        if x0 is not None:
            return self._apply("sparse.cg_from", a, b, x0, rtol=rtol, maxiter=maxiter)
        return self._apply("sparse.cg", a, b, rtol=rtol, maxiter=maxiter)

    def values(self, x: T) -> T:
        """The stored values as a dense tensor, in row-major order with duplicates added up."""
        return self._apply("sparse.values", x)

    def with_values(self, x: T, values: T) -> T:
        """The pattern of `x` with other values, given in the order of `sparse.values`."""
        return self._apply("sparse.with_values", x, values)
