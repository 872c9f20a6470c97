"""What the groups of ops share."""

from collections.abc import Sequence
from typing import Any

from gradwire.graph.dispatch import Dispatcher
from gradwire.local.convert import spec_of
from gradwire.local.dense import read_dtype
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir.dtypes import DType
from gradwire_protos.ir.spec import Spec

# A torch tensor, a NumPy or SciPy array, a Coo or Csr, a pin or a placeholder. Results follow the operands.
Tensor = Any
Dims = int | Sequence[int]


def operand_spec(op: str, x: Tensor) -> Spec:
    try:
        return spec_of(x)
    except InvalidArgument as error:
        raise type(error)(f"{op}: x: {error}") from None


def refusal(op: str, x: Tensor, reason: object) -> InvalidArgument:
    """For an argument that no shape rule sees, worded as the rules word theirs."""
    return InvalidArgument(f"{op}: {reason} (x is {operand_spec(op, x)})")


def type_argument(op: str, x: Tensor, dtype: Any) -> DType:
    try:
        return read_dtype(dtype)
    except InvalidArgument as error:
        raise refusal(op, x, error) from None


class OpGroup:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._apply = dispatcher.apply
