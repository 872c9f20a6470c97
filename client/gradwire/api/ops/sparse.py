"""`remote.sparse`."""

from gradwire.api.ops.base import OpGroup, Tensor
from gradwire_protos.ir.dtypes import Number


class SparseOps(OpGroup):
    def mm(self, a: Tensor, b: Tensor) -> Tensor:
        """`a @ b` with one or both sparse, for matrices, vectors and 3-D batches. Sparse only if both are."""
        return self._apply("sparse.mm", a, b)

    def addmm(self, c: Tensor, a: Tensor, b: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
        """`beta * c + alpha * (a @ b)` for a dense `c`, which broadcasts. `beta=0` ignores `c`."""
        return self._apply("sparse.addmm", c, a, b, beta=beta, alpha=alpha)

    def sampled_addmm(self, c: Tensor, a: Tensor, b: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
        """`beta * c + alpha * (a @ b)` for dense `a` and `b`, computed only on the pattern of `c`."""
        return self._apply("sparse.sampled_addmm", c, a, b, beta=beta, alpha=alpha)

    def softmax(self, x: Tensor, dim: int) -> Tensor:
        """Softmax over the stored entries along `dim`."""
        return self._apply("sparse.softmax", x, dim=dim)

    def cg(self, a: Tensor, b: Tensor, *, rtol: float = 1e-6, maxiter: int | None = None) -> Tensor:
        """Solves `a x = b` for a Hermitian positive definite `a`, and one or many right-hand sides.

        Raises `NotConverged` if the true relative residual is above `rtol` after `maxiter` steps, by
        default ten for each row. Gradients come from a second solve.
        """
        return self._apply("sparse.cg", a, b, rtol=rtol, maxiter=maxiter)

    def values(self, x: Tensor) -> Tensor:
        """The stored values as a dense tensor, in row-major order with duplicates added up."""
        return self._apply("sparse.values", x)

    def with_values(self, x: Tensor, values: Tensor) -> Tensor:
        """The pattern of `x` with other values, given in the order of `sparse.values`."""
        return self._apply("sparse.with_values", x, values)
