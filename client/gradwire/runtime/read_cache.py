"""Caches numbers that have been read, by a digest of the ops and values behind them, which would give them again."""

import os
from collections.abc import Hashable, Sequence
from typing import Any

from xxhash import xxh3_128_digest

from gradwire.graph import blocks
from gradwire.graph.records import Record
from gradwire.graph.sites import Place
from gradwire.graph.values import Value
from gradwire.local.operand import Operand
from gradwire_protos.ir.spec import Layout

_REMEMBERED = 1_024
# After so many misses in a row, only two of a line's reads in each period are looked up: one to store, one to hit.
_PATIENCE = 16
_PERIOD = 64


def digest_of_contents(contents: tuple[Any, ...]) -> bytes:
    """For a local operand, from its spec and the fingerprints of its arrays."""
    return xxh3_128_digest(repr(contents).encode())


def _digest_of(value: Value) -> bytes:
    if value.digest is None:
        origin = value.origin
        if value.spec.layout is Layout.SCALAR and isinstance(origin, Operand):
            return xxh3_128_digest(origin.values.tobytes())
        value.digest = os.urandom(16)
    return value.digest


def _stamp(recorded: Sequence[Record]) -> None:
    """Gives each result a digest of its op and operands. Those that a read leaves on the server will need theirs."""
    start = len(recorded)
    while start and recorded[start - 1].results[0].digest is None:
        start -= 1
    for record in blocks.expanded(recorded[start:]):
        digest = xxh3_128_digest(record.signature.serial.to_bytes(8) + b"".join(map(_digest_of, record.operands)))
        for position, result in enumerate(record.results):
            result.digest = xxh3_128_digest(digest, position) if position else digest


class ReadCache:
    """Each step is one operation on a dict, so threads need no lock. At worst, a number is read again."""

    def __init__(self) -> None:
        self._answers: dict[Hashable, Any] = {}
        self._misses: dict[Place, int] = {}

    def key_of(self, values: Sequence[Value], recorded: Sequence[Record]) -> Hashable:
        _stamp(recorded)
        return tuple(map(_digest_of, values))

    def key_of_read(self, values: Sequence[Value], recorded: Sequence[Record], place: Place) -> Hashable | None:
        """None where looking is not worth its time, as for a line that reads each step's accuracy."""
        misses = self._misses[place] = self._misses.get(place, 0) + 1
        if misses > _PATIENCE and misses % _PERIOD > 1:
            return None
        if (key := self.key_of(values, recorded)) in self._answers:
            self._misses[place] = 0
        return key

    def recall(self, key: Hashable | None) -> Any:
        if (answer := self._answers.pop(key, None)) is not None:
            self._answers[key] = answer
        return answer

    def remember(self, key: Hashable | None, answer: Any) -> None:
        if key:
            self._answers[key] = answer
            if len(self._answers) > _REMEMBERED:
                self._answers, self._misses = dict(list(self._answers.items())[_REMEMBERED // 2 :]), {}
