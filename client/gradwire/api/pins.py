"""Constants that stay on the server."""

from typing import Any, NoReturn

from gradwire.containers import SparseContainer
from gradwire.graph import tracing
from gradwire.graph.dispatch import Dispatcher
from gradwire.graph.exchange import exchange
from gradwire.graph.symbolic import NotLocal, Symbolic
from gradwire.local import convert, dense
from gradwire.local.operand import Operand
from gradwire.local.torch_modes import not_compiled
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir.program import Program


class Pin(Symbolic):
    """A snapshot of a constant, made by `Client.pin`. It goes wherever a tensor does.

    The client keeps the snapshot, and sends it again if the server has lost its copy.
    """

    @not_compiled
    def __init__(self, dispatcher: Dispatcher, x: Any) -> None:
        if getattr(x.values if isinstance(x, SparseContainer) else x, "requires_grad", False):
            raise InvalidArgument("pin: x requires grad, but a pin is a constant; pin x.detach() instead")
        given = convert.to_operand(x)
        self._dispatcher = dispatcher
        self._spec, self._kind = given.spec, given.kind
        slot = dispatcher.connection.new_slot()
        operand = Operand(given.spec, dense.snapshot(given.values), given.kind, given.pattern, slot, True, {})
        self._operand: Operand | None = operand
        exchange(dispatcher.connection, Program(1, (), ()), [operand], None)

    def release(self) -> None:
        """Frees the server's copy now. Calls made earlier can still be differentiated."""
        operand, self._operand = self._operand, None
        if operand and operand.slot:
            operand.slot.release()
            operand.slot = None
            self._dispatcher.connection.send_releases()

    def _apply(self, name: str, *operands: Any, **params: Any) -> Any:
        # A copied pin has a copy of its client, which knows of no trace.
        trace = tracing.current.get()
        return (trace.dispatcher if trace else self._dispatcher).apply(name, *operands, **params)

    def _to_operand(self) -> Operand:
        if self._operand is None:
            raise InvalidArgument(f"this pin ({self._spec}) has been released")
        return self._operand

    @classmethod
    def _refuse(cls, use: str) -> NoReturn:
        raise NotLocal(
            f"a pin lives on the server, so it cannot be {use}; use a remote op, or the tensor that was pinned"
        )
