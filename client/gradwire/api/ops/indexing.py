"""Ops that read or write at given positions. A write returns a new tensor, and the last write to a position wins."""

from collections.abc import Sequence
from math import prod

from gradwire.api.ops.base import OpGroup, T, Tensor, check_element, composed, dim_argument, operand_spec, refusal
from gradwire_protos.ir.dtypes import Category, Number
from gradwire_protos.ops.common import broadcast
from gradwire_protos.ops.indexing import Reduction


class IndexingOps(OpGroup):
    def index_select(self, x: T, dim: int, index: Tensor) -> T:
        """The slices of `x` along `dim` that the vector `index` lists."""
        return self._apply("index_select", x, index, dim=dim)

    def gather(self, x: T, dim: int, index: Tensor) -> T:
        """For each element of `index`, the value of `x` at that position along `dim`."""
        return self._apply("gather", x, index, dim=dim)

    @composed
    def take(self, x: T, index: Tensor) -> T:
        """The values at these positions of the flattened `x`. Negative ones count from the end."""
        return self._apply("index", self._apply("reshape", x, shape=prod(operand_spec("take", x).shape)), index)

    @composed
    def take_along_dim(self, x: T, indices: Tensor, dim: int | None = None) -> T:
        """As `gather`, but `x` and `indices` broadcast in the other dims. Without `dim`, both are flattened."""
        own, listed = (operand_spec("take_along_dim", each).shape for each in (x, indices))
        if dim is None:
            return self.take(x, self._apply("reshape", indices, shape=prod(listed)))
        d = dim_argument("take_along_dim", x, dim)
        if len(own) != len(listed):
            raise refusal("take_along_dim", x, f"indices has shape {listed}; expected as many dims as x")
        before, after = broadcast(own[:d], listed[:d]), broadcast(own[d + 1 :], listed[d + 1 :])
        length = (own or (1,))[d]
        wrapped = self._apply("where", self._apply("lt", indices, 0), self._apply("add", indices, length), indices)
        operands = (
            self._apply("expand", each, shape=before + shape[d : d + 1] + after)
            for each, shape in ((x, own), (wrapped, listed))
        )
        return self._apply("gather", *operands, dim=d)

    def index_put(self, x: T, indices: Sequence[Tensor], values: T | Number, accumulate: bool = False) -> T:
        """A copy of `x` with `x[indices] = values`. With `accumulate`, each value is added to its position."""
        return self._apply("index_put", x, values, *indices, accumulate=accumulate)

    def index_add(self, x: T, dim: int, index: Tensor, source: T, *, alpha: Number = 1) -> T:
        """`x` with `alpha` times each slice of `source` added to the slice that `index` names."""
        return self._apply("index_add", x, index, source, dim=dim, alpha=alpha)

    def scatter(self, x: T, dim: int, index: Tensor, source: T | Number) -> T:
        """A copy of `x` with each value of `source` written at the position along `dim` that `index` gives for it."""
        return self._apply("scatter", x, index, source, dim=dim)

    def scatter_add(self, x: T, dim: int, index: Tensor, source: T) -> T:
        """Like `scatter`, but adds each value to its position."""
        return self._apply("scatter_reduce", x, index, source, dim=dim, reduce="sum")

    def scatter_reduce(
        self, x: T, dim: int, index: Tensor, source: T, reduce: Reduction, *, include_self: bool = True
    ) -> T:
        """Like `scatter`, but combines all the values that go to one position by `reduce`.

        With `include_self`, the value that `x` has there is one of them.
        """
        return self._apply("scatter_reduce", x, index, source, dim=dim, reduce=reduce, include_self=include_self)

    @composed
    def masked_fill(self, x: T, mask: Tensor, value: T | Number) -> T:
        """A copy of `x` with `value` wherever `mask` is true. It keeps the type of `x`."""
        check_element("masked_fill", x, value)
        dtype = operand_spec("masked_fill", x).dtype
        # The value is converted first. Promoting integers to its floating type would round those that are kept.
        if not isinstance(value, int | float | complex):
            value = self._apply("to", value, dtype=dtype)
        elif dtype.category is Category.INTEGER and not isinstance(value, int):
            value = int(value.real)
        return self._apply("to", self._apply("where", mask, value, x), dtype=dtype)
