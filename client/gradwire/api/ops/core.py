"""The ops that stand where torch has them at its top level, and take sparse or dense tensors."""

from typing import Any

from gradwire.api.ops.base import Dims, OpGroup, Tensor, type_argument
from gradwire_protos.ir.dtypes import Number


class CoreOps(OpGroup):
    def abs(self, x: Tensor) -> Tensor:
        """The magnitude of each value. Its gradient at 0 is 0."""
        return self._apply("abs", x)

    def neg(self, x: Tensor) -> Tensor:
        """The negative of each value."""
        return self._apply("neg", x)

    def sqrt(self, x: Tensor) -> Tensor:
        """The square root of each value."""
        return self._apply("sqrt", x)

    def relu(self, x: Tensor) -> Tensor:
        """Each real value, or 0 where it is negative."""
        return self._apply("relu", x)

    def tanh(self, x: Tensor) -> Tensor:
        """The hyperbolic tangent of each value."""
        return self._apply("tanh", x)

    def conj(self, x: Tensor) -> Tensor:
        """The complex conjugate of each value."""
        return self._apply("conj", x)

    def pow(self, x: Tensor, p: Number) -> Tensor:
        """Each value to the power `p`, which must be above 0 for a sparse `x`."""
        return self._apply("pow", x, p=p)

    def add(self, x: Tensor, y: Tensor, *, alpha: Number = 1, union: bool = False) -> Tensor:
        """`x + alpha * y`: on the union of two sparse patterns, and otherwise dense. `union` is as in `mul`."""
        return self._apply("add", x, y, alpha=alpha, union=union)

    def sub(self, x: Tensor, y: Tensor, *, alpha: Number = 1, union: bool = False) -> Tensor:
        """`x - alpha * y`, stored as in `add`."""
        return self._apply("sub", x, y, alpha=alpha, union=union)

    def mul(self, x: Tensor, y: Tensor, *, union: bool = False) -> Tensor:
        """`x * y`: on the intersection of two sparse patterns, or on the one sparse operand's pattern.

        With `union`, two sparse operands are first widened to the union of their patterns, so the
        result and both gradients are stored on it.
        """
        return self._apply("mul", x, y, union=union)

    def div(self, x: Tensor, y: Tensor, *, union: bool = False) -> Tensor:
        """`x / y`: on the union of two sparse patterns, or on that of a sparse `x`. `union` is as in `mul`."""
        return self._apply("div", x, y, union=union)

    def smm(self, a: Tensor, b: Tensor) -> Tensor:
        """Sparse times dense, as a sparse tensor that stores every column of the rows that `a` uses."""
        return self._apply("smm", a, b)

    def hspmm(self, a: Tensor, b: Tensor) -> Tensor:
        """As `smm`, but as hybrid COO whose rows are sparse and whose columns are dense."""
        return self._apply("hspmm", a, b)

    def sspaddmm(self, c: Tensor, a: Tensor, b: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
        """`beta * c + alpha * smm(a, b)` for a sparse `c`."""
        return self._apply("sspaddmm", c, a, b, beta=beta, alpha=alpha)

    def sum(self, x: Tensor, dim: Dims | None = None, keepdim: bool = False) -> Tensor:
        """The sum over `dim`, or over everything, as a dense tensor."""
        return self._apply("sum", x, dim=dim, keepdim=keepdim)

    def norm(self, x: Tensor, p: float = 2) -> Tensor:
        """The `p`-norm of all entries, for `p` of at least 1, or infinity."""
        return self._apply("norm", x, p=p)

    def coalesce(self, x: Tensor) -> Tensor:
        """A sparse tensor with its entries sorted and its duplicates added up."""
        return self._apply("coalesce", x)

    def transpose(self, x: Tensor, dim0: int, dim1: int) -> Tensor:
        """`x` with two dims swapped. CSR stays CSR."""
        return self._apply("transpose", x, dim0=dim0, dim1=dim1)

    def t(self, x: Tensor) -> Tensor:
        """The transpose of a tensor of at most two dims."""
        return self._apply("t", x)

    def sparse_mask(self, dense: Tensor, mask: Tensor) -> Tensor:
        """The values of `dense` on the pattern of the sparse `mask`."""
        return self._apply("sparse_mask", dense, mask)

    def to_dense(self, x: Tensor) -> Tensor:
        """The dense form of `x`."""
        return self._apply("to_dense", x)

    def to_sparse(self, x: Tensor, sparse_dim: int | None = None) -> Tensor:
        """`x` as COO. From a dense tensor, zeros are dropped and get no gradient."""
        return self._apply("to_sparse", x, sparse_dim=sparse_dim)

    def to_sparse_csr(self, x: Tensor) -> Tensor:
        """A matrix, or a 3-D batch, as CSR. From a dense tensor, zeros are dropped and get no gradient."""
        return self._apply("to_sparse_csr", x)

    def is_nonzero(self, x: Tensor) -> bool:
        """Whether the only element of `x` differs from zero."""
        return bool(self._apply("is_nonzero", x))

    def nanmedian(
        self,
        x: Tensor,
        dim: Dims | None = None,
        keepdim: bool = False,
        *,
        mode: str = "avg",
        dtype: Any = None,
        return_indices: bool = False,
    ) -> Tensor:
        """The median of the values that are not NaN, over `dim` or over everything.

        An even count gives the mean of the two middles, or the lower one with `mode="min"`. A floating
        `dtype` keeps the half that an integer mean would lose. `return_indices` gives `(values, indices)`,
        where a last dim of 2 holds the middles' flat positions within the reduced dims, or -1.
        """
        return self._apply(
            "nanmedian",
            x,
            dim=dim,
            keepdim=keepdim,
            mode=mode,
            dtype=None if dtype is None else type_argument("nanmedian", x, dtype),
            return_indices=return_indices,
        )
