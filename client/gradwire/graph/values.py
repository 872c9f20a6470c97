"""The nodes of the client's graph. A value's data never changes: writing in place makes a new value."""

from collections.abc import Callable
from enum import Enum
from typing import Any, NamedTuple, Protocol

from gradwire.graph.sites import Site
from gradwire.local.operand import Operand
from gradwire.local.pattern import Pattern
from gradwire_protos.errors import Error
from gradwire_protos.ir.dtypes import Number
from gradwire_protos.ir.program import Program
from gradwire_protos.ir.spec import Layout, Spec


class Producer(NamedTuple):
    """A program that was sent, and can be sent again. `number` counts them in that order."""

    number: int
    program: Program
    inputs: tuple["Value", ...]
    outputs: tuple[Spec, ...]


# What a value can be rebuilt from: the client's copy of its data, or its producer. Without recovery, maybe neither.
Origin = Operand | Producer | None


class Pending(Enum):
    """Its op has not been sent. An intermediate result, which the server does not keep, ends here."""

    RECORDED = "the next flush will decide whether it is needed"
    CUT = "a flush has decided that, from the references that it had then"


class InFlight(NamedTuple):
    """A flush that is still unanswered will store it under `id`. Later flushes can name it already."""

    id: bytes
    spec: Spec
    origin: Origin


class Stored(NamedTuple):
    """The server holds it, as far as the client knows. Unlike the value's own, this `spec` counts sparse entries."""

    id: bytes
    spec: Spec
    origin: Origin


class Absent(NamedTuple):
    """The server has lost or freed it, or has yet to be sent it."""

    spec: Spec
    origin: Origin


class Failed(NamedTuple):
    error: Error


State = Pending | InFlight | Stored | Absent | Failed


class Counted(Protocol):
    def count_distinct(self) -> int: ...


class Count(NamedTuple):
    """Stands for a pattern of which the client knows only the size."""

    entries: int

    def count_distinct(self) -> int:
        return self.entries


def _unreferenced() -> None:
    """Stands for a weak reference that has not been made."""


class Value:
    """A tensor that an op gives or a caller sends. Records and lineage point here, and keep no server memory."""

    __slots__ = ("counted", "digest", "output", "pattern", "ref", "site", "spec", "state")

    # Its position among the outputs of its producer, once it has one.
    output: int

    def __init__(self, spec: Spec, site: Site | None = None, state: State = Pending.RECORDED) -> None:
        """An op's result has the `site` at which the op was recorded."""
        self.spec = spec
        self.site = site
        # Replaced as a whole, and only by the scheduler's thread.
        self.state = state
        # Gives its `Ref`, for as long as the program can reach it.
        self.ref: Callable[[], Any] = _unreferenced
        # The positions of a sparse value, up to order and duplicates, where the client knows them.
        self.pattern: Pattern | None = None
        # Tells how many distinct positions it has. A transpose, say, passes this on, though it has another pattern.
        self.counted: Counted | None = None
        # Equal for values that the same ops gave from the same values. None until a read asks.
        self.digest: bytes | None = None

    @classmethod
    def of(cls, operand: Operand) -> "Value":
        value = cls(operand.spec, None, Absent(operand.spec, operand))
        value.pattern = value.counted = operand.pattern
        return value

    def retire(self, state: Absent) -> None:
        """Lineage keeps it now. The collector goes through whatever stays, so that should be as little as possible."""
        self.state, self.site, self.ref = state, None, _unreferenced

    @property
    def latest_spec(self) -> Spec:
        """Unlike `spec`, it has a sparse result's number of entries once a reply has told that."""
        state = self.state
        return self.spec if isinstance(state, Pending | Failed) else state.spec

    @property
    def origin(self) -> Origin:
        state = self.state
        return None if isinstance(state, Pending | Failed) else state.origin

    @property
    def error(self) -> Error | None:
        state = self.state
        return state.error if type(state) is Failed else None


def number_in(value: Value) -> Number | None:
    """None for a tensor."""
    origin = value.origin
    return origin.values.item() if value.spec.layout is Layout.SCALAR and isinstance(origin, Operand) else None
