"""Sorting and searching. An op whose shape depends on data takes one more round trip, to read the count."""

from math import prod
from typing import Any, Generic, Literal, NamedTuple, TypeVar, overload

from gradwire.api.ops.base import OpGroup, T, Tensor, composed, dim_argument, integer_argument, operand_spec, refusal
from gradwire.local.readers import is_tensor
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.dtypes import Number
from gradwire_protos.ops.common import broadcast

Found = TypeVar("Found")


class Ordered(NamedTuple, Generic[Found]):
    values: Found
    indices: Found


class OrderingOps(OpGroup):
    def sort(self, x: T, dim: int = -1, descending: bool = False, stable: bool = True) -> Ordered[T]:
        """`(values, indices)` of `x` sorted along `dim`. The sort is always stable, and NaN counts as the largest."""
        return Ordered(*self._apply("sort", x, dim=dim, descending=descending))

    @composed
    def argsort(self, x: T, dim: int = -1, descending: bool = False, stable: bool = True) -> T:
        """The indices that sort `x` along `dim`."""
        return self.sort(x, dim, descending).indices

    def topk(self, x: T, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Ordered[T]:
        """`(values, indices)` of the `k` largest values along `dim`, or the smallest. They are always sorted."""
        shape, d = operand_spec("topk", x).shape, dim_argument("topk", x, dim)
        if not 0 <= integer_argument("topk", x, "k", k) <= (shape or (1,))[d]:
            raise refusal("topk", x, f"k is {k}; expected 0 to the length of dim {d}")
        first = self._fused(
            lambda: [self._narrowed(each, d, 0, k) if shape else each for each in self.sort(x, d, largest)]
        )
        return Ordered(*first)

    def _extreme(self, end: str, x: Tensor, dim: Any, keepdim: bool) -> Any:
        if dim is None:
            return self._apply(f"a{end}", x, keepdim=keepdim)
        if is_tensor(dim):
            return self._apply(f"{end}imum", x, dim)
        shape, d = operand_spec(end, x).shape, dim_argument(end, x, dim)

        def steps() -> list[Any]:
            indices = self._apply(f"arg{end}", x, dim=d, keepdim=True)
            found = [self._apply("gather", x, indices, dim=d), indices]
            return (
                found if keepdim else [self._apply("reshape", each, shape=shape[:d] + shape[d + 1 :]) for each in found]
            )

        return Ordered(*self._fused(steps))

    @overload
    def max(self, x: T, dim: int, keepdim: bool = False) -> Ordered[T]: ...

    @overload
    def max(self, x: T, dim: T | None = None) -> T: ...

    def max(self, x: Tensor, dim: Any = None, keepdim: bool = False) -> Any:
        """The largest value of `x`.

        With a `dim`, it returns `(values, indices)` along that dim. With a second tensor, it is `maximum`.
        """
        return self._extreme("max", x, dim, keepdim)

    @overload
    def min(self, x: T, dim: int, keepdim: bool = False) -> Ordered[T]: ...

    @overload
    def min(self, x: T, dim: T | None = None) -> T: ...

    def min(self, x: Tensor, dim: Any = None, keepdim: bool = False) -> Any:
        """The smallest value of `x`.

        With a `dim`, it returns `(values, indices)` along that dim. With a second tensor, it is `minimum`.
        """
        return self._extreme("min", x, dim, keepdim)

    @composed
    def searchsorted(
        self,
        sequence: T,
        values: T | Number,
        *,
        out_int32: bool = False,
        right: bool = False,
        side: Literal["left", "right"] | None = None,
        sorter: Tensor = None,
    ) -> T:
        """The index at which each value would be inserted into the last dim of `sequence`, which must be sorted.

        A value goes before its equals, or after them with `right=True`. `sorter` holds indices that sort `sequence`.
        """
        if side not in (None, "left", "right") or (right and side == "left"):
            raise refusal("searchsorted", sequence, f"side is {side!r} and right is {right}")
        ordered = sequence if sorter is None else self._apply("gather", sequence, sorter, dim=-1)
        positions = self._apply("searchsorted", ordered, values, right=right or side == "right")
        return self._apply("to", positions, dtype=dtypes.INT32) if out_int32 else positions

    def _count(self, x: Tensor) -> int:
        return int(self._fused(lambda: self._apply("sum", self._apply("to", x, dtype=dtypes.BOOL))))

    def _flat(self, op: str, x: Tensor) -> Any:
        return self._apply("reshape", x, shape=prod(operand_spec(op, x).shape))

    def _positions(self, mask: Tensor, count: int) -> Any:
        """Of the values that are not zero, in the flattened `mask`."""
        return self._apply("reshape", self._apply("nonzero", self._flat("nonzero", mask), count=count), shape=count)

    @overload
    def nonzero(self, x: T, *, as_tuple: Literal[False] = False) -> T: ...

    @overload
    def nonzero(self, x: T, *, as_tuple: Literal[True]) -> tuple[T, ...]: ...

    def nonzero(self, x: Tensor, *, as_tuple: bool = False) -> Any:
        """A row of indices for each value that is not zero, or with `as_tuple` a vector for each dim."""
        shape, count = operand_spec("nonzero", x).shape or (1,), self._count(x)
        if not as_tuple:
            return self._apply("nonzero", x, count=count)

        def columns() -> list[Any]:
            rows = self._apply("nonzero", self._apply("reshape", x, shape=shape), count=count)
            return [self._flat("nonzero", self._narrowed(rows, 1, d, 1)) for d in range(len(shape))]

        return tuple(self._fused(columns))

    def masked_select(self, x: T, mask: Tensor) -> T:
        """The values of `x` where `mask` holds, as a vector. The two broadcast."""
        own, masked = (operand_spec("masked_select", each) for each in (x, mask))
        if masked.dtype is not dtypes.BOOL:
            raise refusal("masked_select", x, f"mask is {masked}; expected bool")
        shape = broadcast(own.shape, masked.shape)
        count = self._count(mask) * (prod(shape) // (prod(masked.shape) or 1))

        def steps() -> Any:
            values, holds = (self._apply("expand", each, shape=shape) for each in (x, mask))
            return self._apply("index", self._flat("masked_select", values), self._positions(holds, count))

        return self._fused(steps)

    def unique(
        self,
        x: Tensor,
        sorted: bool = True,
        return_inverse: bool = False,
        return_counts: bool = False,
        dim: None = None,
    ) -> Any:
        """The distinct values of `x`, sorted.

        `return_inverse` adds the index of each element of `x` among them, and `return_counts` how often each occurs.
        """
        if dim is not None:
            raise refusal("unique", x, f"dim is {dim}; only the distinct values of the whole tensor can be found")
        shape = operand_spec("unique", x).shape
        length = prod(shape)

        def runs() -> tuple[Any, Any, Any]:
            ordered, order = self._apply("sort", self._flat("unique", x))
            differs = self._apply("ne", ordered, self._apply("roll", ordered, shifts=1))
            return ordered, order, self._apply("set_slice", differs, True, starts=0, counts=min(length, 1), steps=1)

        count = int(self._fused(lambda: self._apply("sum", runs()[2])))

        def steps() -> list[Any]:
            ordered, order, is_first = runs()
            starts = self._positions(is_first, count)
            found = [self._apply("index", ordered, starts)]
            if return_inverse:
                rank = self._apply("sub", self._apply("cumsum", is_first, dim=0), 1)
                found.append(self._apply("reshape", self._apply("scatter", order, order, rank, dim=0), shape=shape))
            if return_counts:
                ends = self._narrowed(self._apply("pad", starts, pad=(0, 1), value=length), 0, 1, count)
                found.append(self._apply("sub", ends, starts))
            return found

        found = self._fused(steps)
        return tuple(found) if len(found) > 1 else found[0]

    def repeat_interleave(self, x: T, repeats: Tensor, dim: int | None = None, *, output_size: int | None = None) -> T:
        """Repeats each slice of `x` along `dim`. Without `dim`, it repeats each value of the flattened `x`.

        `repeats` is one integer, or a vector with one for each slice.
        """
        op = "repeat_interleave"
        shape = operand_spec(op, x).shape
        shape, d = ((prod(shape),), 0) if dim is None or not shape else (shape, dim_argument(op, x, dim))
        listed = operand_spec(op, repeats)
        if listed.dtype.category is not dtypes.Category.INTEGER or listed.shape not in ((), (1,), (shape[d],)):
            raise refusal(op, x, f"repeats is {listed}; expected one integer, or {shape[d]}")

        def each() -> Any:
            return self._apply("expand", repeats, shape=shape[d])

        if isinstance(repeats, int):
            count, negatives = repeats * shape[d], int(repeats < 0)
        else:
            sums = self._fused(lambda: [self._apply("sum", part) for part in (each(), self._apply("lt", repeats, 0))])
            count, negatives = map(int, sums)
        if negatives or output_size not in (None, count):
            raise refusal(op, x, "repeats must not be negative, and must add up to output_size if that is given")

        def steps() -> Any:
            ends = self._apply("cumsum", each(), dim=0)
            sources = self._apply("searchsorted", ends, self._apply("arange", count=count), right=True)
            return self._apply("index_select", self._apply("reshape", x, shape=shape), sources, dim=d)

        return self._fused(steps)
