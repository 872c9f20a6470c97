"""How a program holds values: refs to them, cells that can be written to, and the graph that both belong to."""

import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple, Protocol

from gradwire.graph import sites
from gradwire.graph.arguments import node_for
from gradwire.graph.sites import Site
from gradwire.graph.values import Value
from gradwire.local.pattern import Pattern
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir.dtypes import Number
from gradwire_protos.ir.op import Op
from gradwire_protos.ir.program import Apply, Node, Program
from gradwire_protos.ir.spec import Shape
from gradwire_protos.ops import OPS


class Ref:
    """Says that the program can still reach a value. The server keeps only those, and what pending ops read."""

    __slots__ = ("__weakref__", "graph", "value")

    def __init__(self, value: Value, graph: "Graph") -> None:
        self.value = value
        self.graph = graph
        value.ref = weakref.ref(self)

    def count_distinct(self) -> int:
        """The number of distinct positions in a sparse value."""
        counted = self.value.counted
        return self.graph.count_entries(self) if counted is None else counted.count_distinct()

    def has_exact_spec(self) -> bool:
        """Whether its spec tells that number, as a gradient's length must. That of `sparse.with_values` does too.

        The gradient of an upload lists its values as they were sent, so they must also have been sent in order.
        """
        counted = self.value.counted
        is_in_order = not isinstance(counted, Pattern) or counted.canonical().first is None
        return self.value.spec.listed and is_in_order and self.value.spec.nnz == self.count_distinct()


class Write(NamedTuple):
    """What it takes to undo an update that turns out to have failed."""

    cell: "weakref.ref[Cell]"
    old: Value
    new: Value


# Takes a third of the time of a NamedTuple's own constructor.
new_write: Callable[[tuple[Any, Value, Value]], Write] = partial(tuple.__new__, Write)


class _Doubt(NamedTuple):
    """Cells that might share memory at home, and the error for a write to one of them."""

    cells: "weakref.WeakSet[Cell]"
    refusal: str


class Follower(Protocol):
    """Keeps cells in step that share memory at home, where neither is a view of the other here."""

    def follow(self, written: "Cell") -> None: ...


class Cell:
    """What a tensor and all its views share."""

    # Counts the writes.
    version = 0
    # How the value would lie in memory at home, as strides.py has it. None stands for row-major.
    strides: Shape | None = None
    # Why it cannot be written to, if it cannot.
    refusal: str | None = None
    followers: "weakref.WeakSet[Follower] | None" = None
    # For a sparse value: what its front end knows of the arrays that it is made of at home.
    parts: Any = None
    # For a sparse value that has views: they and it, by their ids.
    sharers: "weakref.WeakValueDictionary[int, Any] | None" = None
    # Cells that live as long as this one, so that `may_alias` can refuse writes to others for that long.
    witnesses: tuple["Cell", ...] = ()
    _doubt: _Doubt | None = None

    def __init__(self, ref: Ref) -> None:
        self.ref = ref

    def write(self, ref: Ref, *, is_update: bool = True) -> None:
        """The one way to change a cell. A caller that derives `ref` from the old value holds the lock from then on.

        Only an update of the program's own can be refused, or undone if it fails.
        """
        with ref.graph.lock:
            if self._doubt and len(self._doubt.cells) > 1 and is_update:
                raise InvalidArgument(self._doubt.refusal)
            if self.refusal:
                raise InvalidArgument(self.refusal)
            # The old value must stay reachable until the write is on record.
            old = self.ref
            write = new_write((weakref.ref(self), (old if is_update else ref).value, ref.value))
            self.version += 1
            self.ref = ref
            ref.graph.writes.append(write)
            # Where an update is undone, so are those of its followers.
            if self.followers and is_update:
                for follower in list(self.followers):
                    follower.follow(self)

    def add_sharers(self, *tensors: Any) -> None:
        self.sharers = self.sharers or weakref.WeakValueDictionary()
        self.sharers.update({id(x): x for x in tensors})

    def add_follower(self, follower: Follower) -> None:
        """For as long as something else holds the follower."""
        self.followers = self.followers or weakref.WeakSet()
        self.followers.add(follower)

    @property
    def is_in_doubt(self) -> bool:
        return self._doubt is not None

    def may_alias(self, other: "Cell", refusal: str) -> None:
        """At home these two might share memory. For as long as both can be reached, a write to either is refused."""
        self._doubt = other._doubt = self._doubt or _Doubt(weakref.WeakSet([self]), refusal)
        self._doubt.cells.add(other)


def node_on(op: Op, operands: Sequence[Ref], given: Mapping[str, Any], prefer_double: bool = False) -> Apply:
    return node_for(op, [ref.value.spec for ref in operands], given, prefer_double, operands)


class Graph(ABC):
    """Takes ops. A `Trace` records those of one function, and a `Runtime` all those on values on the server."""

    # The client's `Runtime`, and the lock under which its cells and those of its traces are written.
    runtime: Any
    lock: threading.RLock
    writes: list[Any]
    # Whether the recording may be differentiated. Then a value that is overwritten stays an operand of the write, and
    # gets a gradient of zeros. Otherwise it is let go, along with any error in its data.
    has_gradients: bool
    # Where it may be: the cells that were written to without a gradient.
    written_as_data: set[Cell]

    @abstractmethod
    def lift(self, argument: Any) -> Any:
        """Any tensor as a `Symbolic` of this graph."""

    @abstractmethod
    def lift_number(self, number: Number) -> Any: ...

    def number(self, number: Number) -> Ref:
        ref: Ref = self.lift_number(number)._cell.ref
        return ref

    @abstractmethod
    def apply(self, op: Op, arguments: Sequence[Any], given: Mapping[str, Any]) -> Any:
        """Records an op on any tensors and numbers. Gives its result, or a tuple if it has several."""

    @abstractmethod
    def record(self, node: Node, operands: Sequence[Ref], site: Site) -> list[Ref]:
        """Adds a node on this graph's own values, as it is."""

    def repeat(self, signature: Any, operands: Sequence[Ref], site: Site) -> list[Ref]:
        """As `record`, for a caller that has the node's `Signature` on these operands. Only a runtime takes a block."""
        return self.record(signature.node, operands, site)

    @abstractmethod
    def revive(self, value: Value) -> Ref | None:
        """A new claim on a result, unless it has been let go for good."""

    @abstractmethod
    def count_entries(self, ref: Ref) -> int:
        """The number of distinct positions in a sparse value whose pattern the client does not hold."""

    @abstractmethod
    def explain_no_data(self, value: Value, use: str, function: str) -> str:
        """Why one of this graph's values cannot be put to a use that needs its data, and what to do instead."""

    def is_differentiated(self) -> bool:
        """Whether a gradient may be taken through what is being recorded."""
        return False

    def is_without_gradients(self) -> bool:
        """Whether the caller has turned gradients off, so that results must be detached."""
        return False

    def op(self, name: str, *operands: Ref, **given: Any) -> Ref:
        """Records an op of one result on this graph's own values, whatever the gradient mode."""
        return self.record(node_on(OPS[name], operands, given), operands, sites.caller())[0]

    def inline(self, program: Program, inputs: Sequence[Ref], places: Sequence[Site]) -> list[Ref]:
        """Records each node of a program, and gives its outputs."""
        last_use = {number: at for at, node in enumerate(program.nodes) for number in node.inputs}
        last_use.update(dict.fromkeys(program.outputs, len(program.nodes)))
        # Dropped after their last use, so that a flush in between keeps no more than it must.
        refs, count = dict(enumerate(inputs)), len(inputs)
        for at, (node, site) in enumerate(zip(program.nodes, places, strict=True)):
            results = self.record(node.with_inputs(()), [refs[number] for number in node.inputs], site)
            refs.update(enumerate(results, count))
            count += len(results)
            for number in node.inputs:
                if last_use[number] == at:
                    refs.pop(number, None)
        return [refs[number] for number in program.outputs]


# The innermost trace under way in this thread, which takes every op.
current_trace: ContextVar[Graph | None] = ContextVar("gradwire_trace", default=None)
