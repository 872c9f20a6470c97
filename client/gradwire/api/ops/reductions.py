"""The reductions and cumulative ops whose methods take more arguments than the op itself.

`axis` and `keepdims` are NumPy's names for `dim` and `keepdim`. With a `dtype`, `x` is converted first.
"""

import math
from typing import Any, Literal, overload

from gradwire.api.ops.base import Dims, OpGroup, T, Tensor, composed, operand_spec, reduced, refusal, type_argument
from gradwire_protos.ir import dtypes
from gradwire_protos.ops.statistics import Interpolation


class ReductionOps(OpGroup):
    def _reduce_in_type(self, op: str, x: Tensor, dim: Any, keepdim: Any, dtype: Any, axis: Any, keepdims: Any) -> Any:
        return self._in_type(op, x, dtype, **reduced(op, x, dim, keepdim, axis, keepdims))

    def sum(
        self,
        x: T,
        dim: Dims | None = None,
        keepdim: bool = False,
        *,
        dtype: Any = None,
        axis: Dims | None = None,
        keepdims: bool = False,
    ) -> T:
        """The sum over `dim`, or over everything, as a dense tensor."""
        return self._reduce_in_type("sum", x, dim, keepdim, dtype, axis, keepdims)

    def mean(
        self,
        x: T,
        dim: Dims | None = None,
        keepdim: bool = False,
        *,
        dtype: Any = None,
        axis: Dims | None = None,
        keepdims: bool = False,
    ) -> T:
        """The mean over `dim`, or over everything."""
        return self._reduce_in_type("mean", x, dim, keepdim, dtype, axis, keepdims)

    def nansum(
        self,
        x: T,
        dim: Dims | None = None,
        keepdim: bool = False,
        *,
        dtype: Any = None,
        axis: Dims | None = None,
        keepdims: bool = False,
    ) -> T:
        """The sum of the values that are not NaN."""
        return self._reduce_in_type("nansum", x, dim, keepdim, dtype, axis, keepdims)

    def nanmean(
        self,
        x: T,
        dim: Dims | None = None,
        keepdim: bool = False,
        *,
        dtype: Any = None,
        axis: Dims | None = None,
        keepdims: bool = False,
    ) -> T:
        """The mean of the values that are not NaN."""
        return self._reduce_in_type("nanmean", x, dim, keepdim, dtype, axis, keepdims)

    def prod(
        self,
        x: T,
        dim: Dims | None = None,
        keepdim: bool = False,
        *,
        dtype: Any = None,
        axis: Dims | None = None,
        keepdims: bool = False,
    ) -> T:
        """The product over `dim`, or over everything."""
        return self._reduce_in_type("prod", x, dim, keepdim, dtype, axis, keepdims)

    def cumsum(self, x: T, dim: int, *, dtype: Any = None) -> T:
        """The running sums along `dim`."""
        return self._in_type("cumsum", x, dtype, dim=dim)

    def cumprod(self, x: T, dim: int, *, dtype: Any = None) -> T:
        """The running products along `dim`."""
        return self._in_type("cumprod", x, dtype, dim=dim)

    def var(
        self,
        x: T,
        dim: Dims | None = None,
        *,
        keepdim: bool = False,
        correction: float = 1,
        axis: Dims | None = None,
        keepdims: bool = False,
    ) -> T:
        """The variance over `dim`, or over everything. The divisor is the count minus `correction`."""
        return self._apply("var", x, correction=correction, **reduced("var", x, dim, keepdim, axis, keepdims))

    def std(
        self,
        x: T,
        dim: Dims | None = None,
        *,
        keepdim: bool = False,
        correction: float = 1,
        axis: Dims | None = None,
        keepdims: bool = False,
    ) -> T:
        """The standard deviation, which is the square root of `var`."""
        return self._apply("std", x, correction=correction, **reduced("std", x, dim, keepdim, axis, keepdims))

    def quantile(
        self,
        x: T,
        q: Tensor,
        dim: Dims | None = None,
        keepdim: bool = False,
        *,
        interpolation: Interpolation = "linear",
        axis: Dims | None = None,
        keepdims: bool = False,
    ) -> T:
        """The quantiles `q`, each from 0 to 1, over `dim` or over everything.

        The dims of `q` come first in the result. A NaN among the values makes their quantiles NaN.
        """
        return self._apply(
            "quantile", x, q, interpolation=interpolation, **reduced("quantile", x, dim, keepdim, axis, keepdims)
        )

    def nanquantile(
        self,
        x: T,
        q: Tensor,
        dim: Dims | None = None,
        keepdim: bool = False,
        *,
        interpolation: Interpolation = "linear",
        axis: Dims | None = None,
        keepdims: bool = False,
    ) -> T:
        """Like `quantile`, but leaves out NaN."""
        return self._apply(
            "nanquantile", x, q, interpolation=interpolation, **reduced("nanquantile", x, dim, keepdim, axis, keepdims)
        )

    @composed
    def count_nonzero(self, x: T, dim: Dims | None = None, *, axis: Dims | None = None, keepdims: bool = False) -> T:
        """How many values are not zero, over `dim` or in all."""
        over = reduced("count_nonzero", x, dim, False, axis, keepdims)
        return self._apply("sum", self._apply("to", x, dtype=dtypes.BOOL), **over)

    def norm(
        self,
        x: T,
        p: float | Literal["fro"] = 2,
        dim: Dims | None = None,
        keepdim: bool = False,
        *,
        axis: Dims | None = None,
        keepdims: bool = False,
    ) -> T:
        """The `p`-norm of the values over `dim`, or over everything.

        For a sparse `x`, `p` must be at least 1, and with a `dim` it must also be finite.
        """
        order: Any = 2 if p is None or p == "fro" else p
        over, spec = reduced("norm", x, dim, keepdim, axis, keepdims), operand_spec("norm", x)
        is_below_one = isinstance(order, int | float) and order < 1
        if over["dim"] is None and not over["keepdim"] and (spec.is_sparse or not is_below_one):
            return self._apply("norm", x, p=order)
        if not spec.is_sparse:
            return self._apply("vector_norm", x, p=order, **over)
        if not (isinstance(order, int | float) and 1 <= order < math.inf):
            raise refusal("norm", x, f"p is {p!r}; over some dims of a sparse tensor, expected 1 or more, but not inf")
        return self._fused(lambda: self._sparse_norm(x, float(order), over))

    def _sparse_norm(self, x: Tensor, p: float, over: dict[str, Any]) -> Any:
        total = self._apply("sum", self._apply("pow", self._apply("abs", x), p=p), **over)
        # The root has no slope at 0, and an empty row must not spread NaN through the gradient.
        is_empty = self._apply("eq", total, 0)
        root = self._apply("pow", self._apply("where", is_empty, 1, total), p=1 / p)
        return self._apply("where", is_empty, 0, root)

    @overload
    def nanmedian(
        self,
        x: T,
        dim: Dims | None = None,
        keepdim: bool = False,
        *,
        mode: Literal["avg", "min"] = "avg",
        dtype: Any = None,
        return_indices: Literal[False] = False,
        axis: Dims | None = None,
        keepdims: bool = False,
    ) -> T: ...

    @overload
    def nanmedian(
        self,
        x: T,
        dim: Dims | None = None,
        keepdim: bool = False,
        *,
        mode: Literal["avg", "min"] = "avg",
        dtype: Any = None,
        return_indices: Literal[True],
        axis: Dims | None = None,
        keepdims: bool = False,
    ) -> tuple[T, T]: ...

    @overload
    def nanmedian(
        self,
        x: T,
        dim: Dims | None = None,
        keepdim: bool = False,
        *,
        mode: Literal["avg", "min"] = "avg",
        dtype: Any = None,
        return_indices: bool,
        axis: Dims | None = None,
        keepdims: bool = False,
    ) -> Any: ...

    def nanmedian(
        self,
        x: Tensor,
        dim: Dims | None = None,
        keepdim: bool = False,
        *,
        mode: Literal["avg", "min"] = "avg",
        dtype: Any = None,
        return_indices: bool = False,
        axis: Dims | None = None,
        keepdims: bool = False,
    ) -> Any:
        """The median of the values that are not NaN, over `dim` or over everything.

        An even count gives the mean of the two middle values, or the lower one with `mode="min"`. For integers, a
        floating `dtype` keeps the fraction of that mean.

        With `return_indices`, the result is `(values, indices)`. `indices` has a further last dim of length 2: the
        flat positions of the two middle values within the reduced dims, or -1 where there is none.
        """
        return self._apply(
            "nanmedian",
            x,
            mode=mode,
            dtype=None if dtype is None else type_argument("nanmedian", x, dtype),
            return_indices=return_indices,
            **reduced("nanmedian", x, dim, keepdim, axis, keepdims),
        )
