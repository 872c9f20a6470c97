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
        self._explain: Callable[[Error], Error] = lambda error: error

    def expect(self, holds: Tensor, failure: Callable[[], Error]) -> None:
        """`holds` is a 0-d bool. The kernel goes on even if it is false, so it must first make its operands safe."""
        if self._deferred:
            explain = self._explain
            self._pending.append((holds, lambda: explain(failure())))
        elif not holds:
            raise failure()

    def explained_by(self, explain: Callable[[Error], Error]) -> "Expectations":
        """A view for one step. Its failures are found after the step has ended, so `explain` says whose they are."""
        if not self._deferred:
            return self
        view = Expectations(deferred=True)
        view._pending, view._explain = self._pending, explain
        return view

    def failures(self) -> list[Error]:
        """Reads all flags at once. No result may be sent or stored before they have been read."""
        pending = self._pending.copy()
        self._pending.clear()
        flags = torch.stack([flag for flag, _ in pending]).tolist() if pending else []
        return [failure() for holds, (_, failure) in zip(flags, pending, strict=True) if not holds]

    def settle(self) -> None:
        """Raises the first failure."""
        if self._pending and (failures := self.failures()):
            raise failures[0]
