"""Reads how far an iterator or a file has come, without taking anything from it."""

import gc
import io
import operator
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count
from types import FrameType
from typing import Any


def position_reader(kind: type) -> Callable[[Any], object] | None:
    """None for a type that is no iterator, and for one written in Python, whose position is in its attributes."""
    if kind in (io.TextIOWrapper, io.BufferedReader, io.FileIO, io.StringIO, io.BytesIO):
        return _file_position
    if kind is count:
        return repr
    is_built_in = kind.__module__ in ("builtins", "itertools", "collections", "_collections")
    return _progress if is_built_in and issubclass(kind, Iterator) else None


def _file_position(file: Any) -> object:
    """Writing to a log must not count as a move."""
    # A closed file and a pipe have no position, and a text file has none once it is iterated over.
    with suppress(OSError, ValueError):
        if isinstance(file, io.StringIO | io.BytesIO):
            return len(file.getvalue()) - file.tell()
        return None if file.writable() else file.tell()
    return None


def _progress(iterator: Iterator[Any]) -> object:
    """What a suspended generator holds includes its variables. An iterator that it runs over has its own position."""
    if getattr(iterator, "gi_running", False):
        return None
    # A frame object appears when anything walks the stack.
    held = [x for x in gc.get_referents(iterator) if type(x) is not FrameType]
    return operator.length_hint(iterator), [x if type(x) in (int, float) else id(x) for x in held]
