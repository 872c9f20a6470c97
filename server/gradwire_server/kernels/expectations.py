"""Conditions on data, such as "every index is in range", which a GPU should not have to stop for."""

from collections.abc import Callable

import torch
from torch import Tensor

from gradwire_protos.errors import Error


class Expectations:
    """Reading a flag makes the host wait for the device, so a run may collect its flags and read them together."""

    def __init__(self, *, deferred: bool) -> None:
        self._deferred = deferred
        self._pending: list[tuple[Tensor, Callable[[], Error]]] = []

    def expect(self, holds: Tensor, failure: Callable[[], Error]) -> None:
        """`holds` is a 0-d bool. The kernel goes on even if it is false, so it must first make its operands safe."""
        if self._deferred:
            self._pending.append((holds, failure))
        elif not holds:
            raise failure()

    def settle(self) -> None:
        """Raises the first failure. No result may be sent or stored before this has returned."""
        pending, self._pending = self._pending, []
        if pending:
            for holds, (_, failure) in zip(torch.stack([flag for flag, _ in pending]).tolist(), pending, strict=True):
                if not holds:
                    raise failure()
