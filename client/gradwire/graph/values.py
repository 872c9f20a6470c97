"""The nodes of the client's graph. A value never changes: writing in place makes a new one, and rebinds a cell."""

import weakref
from typing import TYPE_CHECKING, NamedTuple, Protocol

from gradwire.graph.sites import Site
from gradwire.local.operand import Operand
from gradwire.local.pattern import Pattern
from gradwire.transport.handles import Handle
from gradwire_protos.errors import Error
from gradwire_protos.ir.program import Program
from gradwire_protos.ir.spec import Spec

if TYPE_CHECKING:
    from gradwire.graph.recorder import Recorder


def _nothing() -> None:
    """Stands for a weak reference that has not been made."""


class Counted(Protocol):
    def count_distinct(self) -> int: ...


class Value:
    """A tensor that an op gives or a caller sends. Records and history point here, and keep no server memory."""

    # The positions of a sparse value, up to order and duplicates, where the client knows them.
    pattern: Pattern | None = None
    # A pattern with as many distinct positions, which the client may know even where those have moved.
    counted: Counted | None = None
    site: Site | None = None
    # Whether the op that gives it has yet to be sent.
    is_pending = False
    # A value on the server can be rebuilt from the client's copy, or else by running its flush again.
    saved: Operand | None = None
    source: "tuple[Flushed, int] | None" = None
    # Whether the program has had the data, having put or read it. A checkpoint saves it without that.
    is_known = False
    # The error in the data that reading it raises.
    failure: Error | None = None

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.ref: weakref.ref[Ref] = _nothing  # type: ignore[assignment]
        self.handle: weakref.ref[Handle] = _nothing  # type: ignore[assignment]

    def forget_handle(self) -> None:
        self.handle = _nothing  # type: ignore[assignment]

    @classmethod
    def of(cls, operand: Operand) -> "Value":
        value = cls(operand.spec)
        if operand.pattern is not None:
            value.pattern = value.counted = operand.pattern
        return value


class Ref:
    """Says that the program can still reach a value. Only values with a Ref are kept on the server."""

    __slots__ = ("__weakref__", "handle", "recorder", "value")

    def __init__(self, value: Value, recorder: "Recorder") -> None:
        self.value = value
        self.recorder = recorder
        self.handle: Handle | None = None
        value.ref = weakref.ref(self)


class Cell:
    """What a tensor and all its views share."""

    __slots__ = ("ref",)

    def __init__(self, ref: Ref) -> None:
        self.ref = ref


class Flushed(NamedTuple):
    """A program that has run on the server, and can run again. `number` counts them in the order sent."""

    number: int
    program: Program
    inputs: tuple[Value, ...]
