"""The nodes of the client's graph. A value never changes: writing in place makes a new one, and rebinds a cell."""

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, Protocol

from gradwire.graph.sites import Site
from gradwire.local.operand import Operand
from gradwire.local.pattern import Pattern
from gradwire.transport.handles import Handle
from gradwire_protos.errors import Error, InvalidArgument
from gradwire_protos.ir.program import Program
from gradwire_protos.ir.spec import Shape, Spec

if TYPE_CHECKING:
    from gradwire.graph.recorder import Recorder


def _nothing() -> None:
    """Stands for a weak reference that has not been made."""


class Counted(Protocol):
    def count_distinct(self) -> int: ...


class Value:
    """A tensor that an op gives or a caller sends. Records and history point here, and keep no server memory."""

    __slots__ = (
        "counted",
        "failure",
        "handle",
        "is_known",
        "is_pending",
        "pattern",
        "ref",
        "saved",
        "site",
        "source",
        "spec",
    )

    def __init__(self, spec: Spec, site: Site | None = None) -> None:
        """An op's result has the `site` at which the op was recorded."""
        self.spec = spec
        self.site = site
        # Whether the op that gives it has yet to be sent.
        self.is_pending = site is not None
        self.ref: Callable[[], Ref | None] = _nothing
        self.handle: Callable[[], Handle | None] = _nothing
        # The positions of a sparse value, up to order and duplicates, where the client knows them.
        self.pattern: Pattern | None = None
        # Tells how many distinct positions it has. A transpose, say, passes this on, though it has another pattern.
        self.counted: Counted | None = None
        # A value on the server can be rebuilt from the client's copy, or else by running its flush again.
        self.saved: Operand | None = None
        self.source: tuple[Flushed, int] | None = None
        # Whether the user's program has put or read the data. A copy that only a checkpoint made does not count.
        self.is_known = False
        # The error in the data that reading it raises.
        self.failure: Error | None = None

    def forget_handle(self) -> None:
        self.handle = _nothing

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

    # Counts the writes.
    version = 0
    # How the value would lie in memory at home, as strides.py has it. None stands for row-major.
    strides: Shape | None = None
    _doubt: "_Doubt | None" = None

    def __init__(self, ref: Ref) -> None:
        self.ref = ref

    def write(self, ref: Ref) -> None:
        """The one way to change a cell. A caller that derives `ref` from the old value holds the lock from then on."""
        with ref.recorder.journal.lock:
            if self._doubt and len(self._doubt.cells) > 1:
                raise InvalidArgument(self._doubt.refusal)
            self.ref = ref
            self.version += 1

    def may_alias(self, other: "Cell", refusal: str) -> None:
        """At home these two might share memory. For as long as both can be reached, a write to either is refused."""
        self._doubt = other._doubt = self._doubt or _Doubt(weakref.WeakSet([self]), refusal)
        self._doubt.cells.add(other)


class _Doubt(NamedTuple):
    cells: "weakref.WeakSet[Cell]"
    refusal: str


class Flushed(NamedTuple):
    """A program that has run on the server, and can run again. `number` counts them in the order sent."""

    number: int
    program: Program
    inputs: tuple[Value, ...]
