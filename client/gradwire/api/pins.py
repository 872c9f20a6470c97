"""Constants that stay on the server."""

from typing import Any, NoReturn

from gradwire.containers import SparseContainer
from gradwire.graph.arguments import check_units
from gradwire.graph.dispatch import Dispatcher
from gradwire.graph.exchange import exchange
from gradwire.graph.operators import LinearOperator, Operators, warn_of_matrix_class
from gradwire.graph.recorder import current_trace
from gradwire.graph.symbolic import NotLocal
from gradwire.graph.values import Cell, Ref, Value
from gradwire.local import dense, numpy_library, readers
from gradwire.local.operand import Operand
from gradwire.local.torch_modes import not_compiled
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir.program import Program
from gradwire_protos.ops import OPS


class Pin(Operators, LinearOperator):
    """A snapshot of a constant, made by `Client.pin`. It goes wherever a tensor does.

    The client keeps the snapshot, and sends it again if the server has lost its copy.
    """

    _is_constant = True

    @not_compiled
    def __init__(self, dispatcher: Dispatcher, x: Any) -> None:
        if getattr(x.values if isinstance(x, SparseContainer) else x, "requires_grad", False):
            raise InvalidArgument("pin: x requires grad, but a pin is a constant; pin x.detach() instead")
        given = readers.to_operand(x)
        check_units([given.unit])
        handle = dispatcher.connection.new_handle()
        operand = Operand(given.spec, dense.snapshot(given.values), given.kind, given.pattern, handle, True, {})
        self.__setstate__({"_dispatcher": dispatcher, "_spec": given.spec, "_kind": given.kind, "_operand": operand})
        exchange(dispatcher.connection, Program(1, (), ()), [operand], numpy_library.HOME)

    def __getstate__(self) -> dict[str, Any]:
        return {"_dispatcher": self._dispatcher, "_spec": self._spec, "_kind": self._kind, "_operand": self._operand}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._dispatcher: Dispatcher = state["_dispatcher"]
        self._operand: Operand | None = state["_operand"]
        self._kind = state["_kind"]
        # It belongs to no recorder, so each one that meets it reads it as it would a local tensor.
        self._cell = Cell(Ref(Value(state["_spec"]), None))  # type: ignore[arg-type]

    def release(self) -> None:
        """Frees the server's copy now. Calls made earlier can still be differentiated."""
        operand, self._operand = self._operand, None
        if operand and operand.handle:
            operand.handle.release()
            operand.handle = None
            self._dispatcher.connection.send_releases()

    def _apply(self, name: str, *operands: Any, **given: Any) -> Any:
        if name == "mul":
            warn_of_matrix_class(self, operands[operands[0] is self], "a pin")
        # A copied pin has a copy of its client, which need not know of the trace.
        trace = current_trace.get()
        return trace.apply(OPS[name], operands, given) if trace else self._dispatcher.apply(name, *operands, **given)

    def _view(self, name: str, **given: Any) -> Any:
        """A pin never changes, so a part of it is a result like any other."""
        return self._apply(name, self, **given)

    def _reshape(self, shape: Any) -> Any:
        return self._view("reshape", shape=shape)

    def __getitem__(self, key: Any) -> Any:
        # Outside a trace, the slice is already a local tensor.
        sliced, shape = self._slice(key)
        return sliced if shape is None else sliced.reshape(shape)

    def _to_operand(self) -> Operand:
        if self._operand is None:
            raise InvalidArgument(f"this pin ({self._spec}) has been released")
        return self._operand

    def _refuse(self, use: str, function: str = "") -> NoReturn:
        raise NotLocal(
            f"a pin lives on the server, so it cannot be {use}; use a remote op, or the tensor that was pinned"
        )
