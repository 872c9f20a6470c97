"""What the groups of ops share."""

from collections.abc import Sequence
from typing import Any

from gradwire.dispatch import Dispatcher

# A torch tensor, a NumPy or SciPy array, a Coo or Csr, a pin or a placeholder. Results follow the operands.
Tensor = Any
Dims = int | Sequence[int]


class OpGroup:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._apply = dispatcher.apply
