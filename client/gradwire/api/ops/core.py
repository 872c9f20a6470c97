"""The top-level ops that take sparse as well as dense tensors. A sparse tensor's pattern is its stored positions."""

from typing import Literal

from gradwire.api.ops.base import OpGroup, T, Tensor, refusal
from gradwire.local.readers import is_tensor
from gradwire_protos.ir.dtypes import Number


class CoreOps(OpGroup):
    def abs(self, x: T) -> T:
        """The magnitude of each value. Its gradient at 0 is 0."""
        return self._apply("abs", x)

    def neg(self, x: T) -> T:
        """The negative of each value."""
        return self._apply("neg", x)

    def sqrt(self, x: T) -> T:
        """The square root of each value."""
        return self._apply("sqrt", x)

    def relu(self, x: T) -> T:
        """Each real value, or 0 where it is negative."""
        return self._apply("relu", x)

    def tanh(self, x: T) -> T:
        """The hyperbolic tangent of each value."""
        return self._apply("tanh", x)

    def conj(self, x: T) -> T:
        """The complex conjugate of each value."""
        return self._apply("conj", x)

    def pow(self, x: T | Number, p: T | Number) -> T:
        """Each value to the power `p`. For a sparse `x`, that must be a number above 0."""
        if is_tensor(p):
            return self._apply("power", x, p)
        return self._apply("pow", x, p=p)

    def add(self, x: T | Number, y: T | Number, *, alpha: Number = 1, union: bool = False) -> T:
        """`x + alpha * y`.

        Two sparse operands give a sparse result on the union of their patterns. With a dense operand the result is
        dense. With `union=True`, the gradients of two sparse operands are stored on that union too.
        """
        return self._apply("add", x, y, alpha=alpha, union=union)

    def sub(self, x: T | Number, y: T | Number, *, alpha: Number = 1, union: bool = False) -> T:
        """`x - alpha * y`. Sparse operands and `union` work as in `add`."""
        return self._apply("sub", x, y, alpha=alpha, union=union)

    def mul(self, x: T | Number, y: T | Number, *, union: bool = False) -> T:
        """`x * y`, element by element.

        Two sparse operands give a result on the intersection of their patterns, and one gives a result on its own
        pattern. With `union=True`, two sparse operands are first padded with zeros to the union of their patterns,
        so the result and both gradients are stored on it.
        """
        return self._apply("mul", x, y, union=union)

    def div(
        self,
        x: T | Number,
        y: T | Number,
        *,
        rounding_mode: Literal["trunc", "floor"] | None = None,
        union: bool = False,
    ) -> T:
        """`x / y`, element by element.

        Two sparse operands give a result on the union of their patterns, and a sparse `x` alone gives one on its own
        pattern. `union` works as in `mul`. With a `rounding_mode`, both operands must be dense, and integers stay
        integers.
        """
        if rounding_mode is None:
            return self._apply("div", x, y, union=union)
        if rounding_mode not in ("trunc", "floor"):
            raise refusal("div", x, f"rounding_mode is {rounding_mode!r}; expected None, 'trunc' or 'floor'")
        return self._apply(f"{rounding_mode}_divide", x, y)

    def smm(self, a: T, b: T) -> T:
        """`a @ b` for a sparse `a` and a dense `b`, as a sparse tensor. It stores each row where `a` has an entry."""
        return self._apply("smm", a, b)

    def hspmm(self, a: T, b: T) -> T:
        """`a @ b` for a sparse `a` and a dense `b`, as hybrid COO: the rows are sparse, and each is a dense vector."""
        return self._apply("hspmm", a, b)

    def sspaddmm(self, c: T, a: T, b: T, *, beta: Number = 1, alpha: Number = 1) -> T:
        """`beta * c + alpha * smm(a, b)` for a sparse `c`."""
        return self._apply("sspaddmm", c, a, b, beta=beta, alpha=alpha)

    def coalesce(self, x: T) -> T:
        """A sparse tensor with its entries sorted and its duplicates added up."""
        return self._apply("coalesce", x)

    def transpose(self, x: T, dim0: int, dim1: int) -> T:
        """`x` with two dims swapped. CSR stays CSR."""
        return self._apply("transpose", x, dim0=dim0, dim1=dim1)

    def t(self, x: T) -> T:
        """The transpose of a tensor of at most two dims."""
        return self._apply("t", x)

    def sparse_mask(self, dense: T, mask: T) -> T:
        """A sparse tensor with the pattern of `mask`, and the values that `dense` has at those positions."""
        return self._apply("sparse_mask", dense, mask)

    def to_dense(self, x: T) -> T:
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
