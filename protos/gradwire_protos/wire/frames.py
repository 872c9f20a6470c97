"""Ids as frames and places in them. The ids of a loop's flushes differ only in their frames, so only those travel."""

from collections.abc import Sequence
from typing import NamedTuple

from gradwire_protos.wire.codec import ID_BYTES

FRAME_BYTES = 12


class Wiring(NamedTuple):
    """For each of a call's ids: which of the call's frames it lies in, and its place there."""

    frames: tuple[int, ...]
    places: tuple[bytes, ...]


def place(number: int) -> bytes:
    return number.to_bytes(ID_BYTES - FRAME_BYTES)


def split(ids: Sequence[bytes]) -> tuple[bytes, Wiring]:
    """The distinct frames, as Repeat.frames has them, and the rest."""
    frames: dict[bytes, int] = {}
    numbers = tuple([frames.setdefault(each[:FRAME_BYTES], len(frames)) for each in ids])
    return b"".join(frames), Wiring(numbers, tuple([each[FRAME_BYTES:] for each in ids]))


def join(frames: bytes, wiring: Wiring) -> list[bytes]:
    listed = [frames[at : at + FRAME_BYTES] for at in range(0, len(frames), FRAME_BYTES)]
    return [listed[number] + rest for number, rest in zip(*wiring, strict=True)]
