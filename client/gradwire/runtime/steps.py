"""Learns where a loop's steps begin and what they read, so that its flushes are alike and leave at the right time.

All of it follows from the program alone. A cut that depended on timing could change the last bits of a result.
"""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby
from math import prod

from gradwire.graph.records import Block, Record, Signature
from gradwire.graph.sites import Place, Site
from gradwire.graph.values import Value
from gradwire.runtime.backlog import MOST_RESULT_BYTES, MOST_VALUES, Backlog

# A loop that logs only now and then stays one program.
_AWAITED_BEFORE_EARLY = 2
# The multiplications of one gate over a whole sequence.
_LONG_RECURRENCE = 1 << 24


class LoopCutter:
    """Cuts a long recording at the same point of a loop's body each time."""

    def __init__(self) -> None:
        self.start_over()

    def start_over(self) -> None:
        self._anchor: Place | None = None
        # A backlog that is below both of these need not ask.
        self.least_weight, self.least_bytes = MOST_VALUES, MOST_RESULT_BYTES

    def should_cut(self, backlog: Backlog, weight: int, site: Site) -> bool:
        """Before a record of this weight and site."""
        if backlog.weight + weight > MOST_VALUES or backlog.result_bytes >= MOST_RESULT_BYTES:
            self._choose_anchor(backlog.records.copy())
            return True
        return site.place == self._anchor and all(last.site.place != self._anchor for last in backlog.records[-1:])

    def _choose_anchor(self, recorded: Sequence[Record]) -> None:
        """The line that comes round least often belongs to the outermost loop."""
        self.start_over()
        visits = Counter([place for place, _ in groupby([record.site.place for record in recorded])])
        if recurring := [place for place, count in visits.items() if count > 1]:
            self._anchor = min(recurring, key=visits.__getitem__)
            # The shorter a segment, the fewer of its records live long enough to cost a full garbage collection.
            self.least_weight, self.least_bytes = MOST_VALUES // 4, MOST_RESULT_BYTES // 2


class LossPredictor:
    """Predicts the reads of a training loop's losses, so that they come back with the flushes that compute them."""

    def __init__(self) -> None:
        # Whether anything but a loss has had the recording sent since the end of the last step.
        self.has_cut = True
        self.has_left_early = False
        # The lines that have given a floating number in a forward pass, and those whose numbers have been read.
        self._forward: set[Place] = set()
        self._read: set[Place] = set()
        self._was_awaited = False
        self._awaited_in_a_row = 0

    def begin_backward(self, recorded: Sequence[Record]) -> bool:
        """Whether the program is going to wait for a result of the forward pass."""
        self._forward = set(_losses_in(recorded).values())
        self._awaited_in_a_row = self._awaited_in_a_row + 1 if self._was_awaited else 0
        self._was_awaited = False
        return self._awaited_in_a_row >= _AWAITED_BEFORE_EARLY

    def note_read(self, values: Sequence[Value], *, waits: bool) -> bool:
        """Whether it is one that can be predicted."""
        places = [value.site.place if value.site and _may_be_loss(value) else None for value in values]
        if not self._forward.issuperset(places):
            return False
        self._read.update(places)
        self._was_awaited |= waits
        return True

    def expected(self, recorded: Sequence[Record]) -> list[Value]:
        """The results that are likely to be read."""
        return [value for value, place in _losses_in(recorded).items() if place in self._read] if self._read else []


def has_long_recurrence(recorded: Sequence[Record]) -> bool:
    """Whether a CPU would take longer than a round trip to run a recurrent layer again.

    It has to, unless the layer and its gradient are sent together.
    """
    return any(map(_is_long_recurrence, {record.signature for record in recorded}))


@lru_cache(4096)
def _is_long_recurrence(signature: Signature) -> bool:
    node = signature.node
    if isinstance(node, Block):
        return any(map(_is_long_recurrence, node.signatures))
    if node.name != "rnn_layer":
        return False
    outputs, hidden, *_ = signature.results
    return prod(outputs.shape) * hidden.shape[-1] >= _LONG_RECURRENCE


def _may_be_loss(value: Value) -> bool:
    return not value.spec.shape and value.spec.dtype.is_inexact


def _losses_in(recorded: Sequence[Record]) -> dict[Value, Place]:
    numbers = [value for record in recorded for value in record.results if not value.spec.shape]
    return {value: value.site.place for value in numbers if value.site and value.ref() and _may_be_loss(value)}
