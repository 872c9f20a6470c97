"""A caller's tensor, whatever its library, taken apart into values and a pattern."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from gradwire.local import numpy_library
from gradwire.local.library import Home
from gradwire.local.pattern import Pattern
from gradwire.transport.handles import Handle
from gradwire_protos.ir.indices import Index
from gradwire_protos.ir.spec import Spec


class SparseForm(NamedTuple):
    """A class of sparse tensors that results can be given in."""

    name: str
    # The caller's tensor for a result, or None if the class cannot hold that result.
    build: Callable[["Operand"], Any]
    # For a class with autograd: reads a tensor padded with zeros to a wider pattern, which its gradient then has.
    read_onto: Callable[[Any, Pattern], "Operand"] | None = None


class Kind(NamedTuple):
    """What a caller passed, which decides what it gets back."""

    home: Home = numpy_library.HOME
    # None for a dense tensor.
    form: SparseForm | None = None
    wide_index: bool = True
    # True of an `np.matrix`, whose `*` multiplies matrices. The results of ops do not inherit it.
    is_matrix: bool = False

    def at(self, home: Home) -> "Kind":
        return self if home == self.home else self._replace(home=home)

    def dense(self) -> "Kind":
        return self if self.form is None else Kind(self.home)


NUMPY = Kind()


def joint_kind(kinds: Iterable[Kind]) -> Kind:
    """The highest library wins, on its first device that is not the CPU. The first sparse operand gives the form."""
    joint = NUMPY
    for kind in kinds:
        if kind is joint or kind is NUMPY:
            continue
        home, other = joint.home, kind.home
        if other.library.rank > home.library.rank or (other.library is home.library and home.device == "cpu"):
            home = other
        joint = (kind if joint.form is None else joint).at(home)
    return joint._replace(is_matrix=False) if joint.is_matrix else joint


@dataclass(slots=True)
class Operand:
    spec: Spec
    # A dense array of any library. None stands for values that the call will not read.
    values: Any
    kind: Kind = NUMPY
    pattern: Pattern | None = None
    # Its place in the server's cache, if it has or is to get one.
    handle: Handle | None = None
    is_pin: bool = False
    # For a pinned array of column or COO indices: the checked patterns that it has been part of, by their
    # shape and by the ids of their pins.
    patterns: dict[Hashable, Pattern] | None = None

    @property
    def index(self) -> Index:
        return () if self.pattern is None else self.pattern.index

    @property
    def requires_grad(self) -> bool:
        return bool(getattr(self.values, "requires_grad", False))

    @property
    def is_traced(self) -> bool:
        return self.kind.home.library.is_traced

    def count_distinct(self) -> int:
        """A sparse tensor that comes without a pattern lives on the server, and counts its own entries."""
        count: int = (self.values if self.pattern is None else self.pattern).count_distinct()
        return count

    def with_values(self, values: Any, handle: Handle | None = None) -> "Operand":
        return Operand(self.spec, values, self.kind, self.pattern, handle)


class StandIn:
    """Stands for a tensor whose data is not here, or need not be sent.

    It is no `ABC`, since every op asks about its operands, and that would make `isinstance` several times slower.
    """

    __slots__ = ()
    _kind: Kind

    @property
    @abstractmethod
    def _spec(self) -> Spec: ...

    @abstractmethod
    def _to_operand(self) -> Operand:
        """Raises unless the client holds the data."""
