"""What the groups of ops share."""

import functools
from collections.abc import Callable, Sequence
from math import inf
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from gradwire.local.dense import read_dtype
from gradwire.local.readers import spec_of
from gradwire.transforms.dispatch import Dispatcher
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir.attributes import as_integer, as_integers
from gradwire_protos.ir.dtypes import BFLOAT16, Category, DType
from gradwire_protos.ir.spec import Shape, Spec
from gradwire_protos.ops.common import wrap_dims

if TYPE_CHECKING:
    import torch

# A torch tensor, a NumPy, SciPy or JAX array, a Coo or Csr, a pin or a placeholder.
Tensor = Any
# The same, where the result follows the operands. Any other kind, or a mixture of kinds, gives Any.
T = TypeVar("T", Any, "torch.Tensor", NDArray[Any])
Dims = int | Sequence[int]
Method = TypeVar("Method", bound=Callable[..., Any])

_LARGEST_BFLOAT16 = float.fromhex("0x1.fep127")


def operand_spec(op: str, x: Tensor) -> Spec:
    try:
        return spec_of(x)
    except InvalidArgument as error:
        raise type(error)(f"{op}: x: {error}") from None


def refusal(op: str, x: Tensor, reason: object) -> InvalidArgument:
    """The error for a bad argument that a method checks itself, worded like those of the ops' shape rules."""
    return InvalidArgument(f"{op}: {reason} (x is {operand_spec(op, x)})")


def type_argument(op: str, x: Tensor, dtype: Any) -> DType:
    try:
        return read_dtype(dtype)
    except InvalidArgument as error:
        raise refusal(op, x, error) from None


def check_element(op: str, x: Tensor, value: Any) -> None:
    """Refuses a number that would overflow as an element of `x`. As in torch, negative ones wrap if it is unsigned."""
    dtype = operand_spec(op, x).dtype
    if not isinstance(value, int | float | complex) or dtype.category is Category.BOOL:
        return
    if dtype.is_inexact:
        largest = _LARGEST_BFLOAT16 if dtype is BFLOAT16 else float(np.finfo(dtype.storage).max)
        fits = not any(largest < abs(part) < inf for part in (value.real, value.imag))
    else:
        limits = np.iinfo(dtype.storage)
        fits = (limits.min or -limits.max) <= value.real <= limits.max
    if not fits or (value.imag and not dtype.is_complex):
        raise refusal(op, x, f"{dtype} cannot hold {value}")


def integer_argument(op: str, x: Tensor, name: str, value: Any) -> int:
    try:
        return as_integer(value)
    except TypeError:
        raise refusal(op, x, f"{name} is {value!r}; expected an integer") from None


def integers_argument(op: str, x: Tensor, name: str, value: Any) -> Shape:
    try:
        return as_integers(value)
    except TypeError:
        raise refusal(op, x, f"{name} is {value!r}; expected an integer or a list of integers") from None


def dims_argument(op: str, x: Tensor, dims: Any, *, added: int = 0) -> Shape:
    """Dims counted from the front, of a tensor with `added` more of them than `x`."""
    listed, ndim = integers_argument(op, x, "dim", dims), operand_spec(op, x).ndim
    try:
        return wrap_dims(listed, ndim + added)
    except InvalidArgument as error:
        raise refusal(op, x, error) from None


def dim_argument(op: str, x: Tensor, dim: Any, *, added: int = 0) -> int:
    return dims_argument(op, x, integer_argument(op, x, "dim", dim), added=added)[0]


def reduced(op: str, x: Tensor, dim: Any, keepdim: Any, axis: Any, keepdims: Any) -> dict[str, Any]:
    """The attributes of a reduction, from torch's names or NumPy's."""
    if axis is not None:
        if dim is not None:
            raise refusal(op, x, "both dim and axis are given")
        if not integers_argument(op, x, "axis", axis) and operand_spec(op, x).ndim:
            raise refusal(op, x, "axis is empty, which means no dim to NumPy but every dim to torch")
    return {"dim": dim if axis is None else axis, "keepdim": keepdim or keepdims}


def composed(method: Method) -> Method:
    """Runs all the ops of a method in one round trip."""

    @functools.wraps(method)
    def fused(self: "OpGroup", *args: Any, **kwargs: Any) -> Any:
        return self._fused(lambda: method(self, *args, **kwargs))

    return cast(Method, fused)


class OpGroup:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._apply = dispatcher.apply

    def _fused(self, steps: Callable[[], Any]) -> Any:
        return self._dispatcher.call_fused(steps, (), {})

    def _in_type(self, op: str, x: Tensor, dtype: Any, **attributes: Any) -> Any:
        """An op on `x`. With a `dtype`, `x` is converted first, and the result has that type."""
        if dtype is None:
            return self._apply(op, x, **attributes)
        wanted = type_argument(op, x, dtype)

        def steps() -> Any:
            result = self._apply(op, self._apply("to", x, dtype=wanted), **attributes)
            if spec_of(result).dtype.is_inexact and not wanted.is_inexact:
                raise refusal(op, x, f"dtype is {wanted}; expected a floating type")
            return self._apply("to", result, dtype=wanted)

        return self._fused(steps)

    def _narrowed(self, x: Tensor, dim: int, start: int, count: int) -> Any:
        shape = spec_of(x).shape
        starts, counts = [0] * len(shape), list(shape)
        starts[dim], counts[dim] = start, count
        return self._apply("slice", x, starts=starts, counts=counts, steps=[1] * len(shape))
