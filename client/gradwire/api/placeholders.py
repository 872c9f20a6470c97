"""What a traced function sees in place of its tensors."""

from collections.abc import Sequence
from math import prod
from typing import Any

from gradwire.frontends.numpy.methods import NumPyMethods
from gradwire.frontends.numpy.recording import read_axis
from gradwire.graph.operators import OPERATOR_UFUNCS, InPlaceOperators


class Placeholder(InPlaceOperators, NumPyMethods):  # type: ignore[misc]
    """Stands for a tensor within `fuse`, `vjp` or `value_and_grad`. It has a shape and a type, but no data.

    What it shares with a pin promotes types as torch does. All else is as for an `Array`.
    """

    __hash__ = NumPyMethods.__hash__
    reshape = NumPyMethods.reshape
    __array_function__ = NumPyMethods.__array_function__

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        # `ndarray + placeholder` arrives here, and must give what `placeholder + ndarray` does.
        is_operator = method == "__call__" and not options and ufunc.__name__ in OPERATOR_UFUNCS
        return (InPlaceOperators if is_operator else NumPyMethods).__array_ufunc__(
            self, ufunc, method, *operands, **options
        )

    def sum(self, dim: int | Sequence[int] | None = None, keepdim: bool = False, **options: Any) -> Any:
        """With NumPy's `axis`, `dtype` or `keepdims`, it is NumPy's."""
        if not options:
            return super().sum(dim, keepdim)
        return NumPyMethods.sum(self, **{"axis": dim, "keepdims": keepdim, **options})

    def mean(self, dim: int | Sequence[int] | None = None, keepdim: bool = False, **options: Any) -> Any:
        """With NumPy's `axis`, `dtype` or `keepdims`, it is NumPy's."""
        if not options:
            return super().mean(dim, keepdim)
        return NumPyMethods.mean(self, **{"axis": dim, "keepdims": keepdim, **options})

    def transpose(self, *dims: Any, **named: int) -> Any:
        """Two dims are swapped, as in torch. Any other number of them are NumPy's new order."""
        if len(dims) + len(named) == 2:
            return super().transpose(*dims, **named)
        return NumPyMethods.transpose(self, *dims)

    def flatten(self, start_dim: Any = 0, end_dim: int = -1) -> Any:
        """With dims, it is torch's."""
        if isinstance(start_dim, str) or (start_dim, end_dim) == (0, -1):
            return super().flatten(start_dim or "C")
        first, last = (read_axis(dim, self.ndim) for dim in (start_dim, end_dim))
        return self.reshape(*self.shape[:first], prod(self.shape[first : last + 1]), *self.shape[last + 1 :])
