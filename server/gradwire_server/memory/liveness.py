"""Values without their data, and the count of the bytes that they keep alive."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto

from gradwire_protos.ir.spec import Spec
from gradwire_server.memory import costs


class Strides(Enum):
    ROW_MAJOR = auto()
    # A matrix in row-major or column-major order. A dense matrix product reads both as they are.
    EITHER_ORDER = auto()
    ANY = auto()


@dataclass(eq=False, slots=True)
class Allocation:
    nbytes: int
    holders: int = 1
    # How many more derived forms it may come to remember. Only an input can be a stored value.
    room_for_forms: int = 0


@dataclass(eq=False, slots=True)
class AbstractValue:
    spec: Spec
    # A result that may or may not be a view holds both its operand's blocks and one of its own.
    blocks: tuple[Allocation, ...]
    strides: Strides = Strides.ROW_MAJOR
    needs_gradient: bool = False
    has_derived_forms: bool = False


class AbstractAllocator:
    """Counts references as torch does: a block is freed when its last holder drops it."""

    def __init__(self) -> None:
        self.live = self.peak = 0

    def new(self, nbytes: int) -> Allocation:
        block = Allocation(nbytes + costs.OBJECT_BYTES)
        self.live += block.nbytes
        return block

    def hold(self, *values: AbstractValue) -> tuple[Allocation, ...]:
        return self.hold_blocks(block for value in values for block in value.blocks)

    def hold_blocks(self, blocks: Iterable[Allocation]) -> tuple[Allocation, ...]:
        held = tuple(blocks)
        for block in held:
            block.holders += 1
        return held

    def drop(self, blocks: Iterable[Allocation]) -> None:
        for block in blocks:
            block.holders -= 1
            self.live -= 0 if block.holders else block.nbytes

    def work(self, nbytes: int) -> None:
        """Notes the peak of a moment at which temporaries of this size lie beside all that is alive."""
        self.peak = max(self.peak, self.live + nbytes)

    def finish(self, values: list[AbstractValue], finished: Iterable[int]) -> None:
        for number in finished:
            self.drop(values[number].blocks)

    def grow(self, block: Allocation, nbytes: int) -> None:
        block.nbytes += nbytes
        self.live += nbytes
