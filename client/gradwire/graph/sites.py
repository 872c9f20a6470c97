"""The line of the user's program that recorded an op, for errors that only the server can find."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from types import CodeType

from gradwire_protos.errors import Error

# These record ops on the user's behalf, so the line that matters is the one that called them.
_LIBRARIES = frozenset(("gradwire", "numpy", "scipy", "torch", "torch_geometric"))


@dataclass(slots=True)
class Site:
    code: CodeType
    # Turning this into a line takes a search, which only an error needs.
    instruction: int
    # For a Vjp, the sites of its own program's nodes.
    inner: Sequence["Site"]

    def __str__(self) -> str:
        line = next((line for start, end, line in self.code.co_lines() if start <= self.instruction < end), None)
        return f'"{os.fsdecode(self.code.co_filename)}", line {line}'


@cache
def _is_library(module: str | None) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


def caller(inner: Sequence[Site] = ()) -> Site:
    frame = sys._getframe(2)
    while _is_library(frame.f_globals.get("__name__")) and (outer := frame.f_back):
        frame = outer
    return Site(frame.f_code, frame.f_lasti, inner)


def locate(error: Error, sites: Sequence[Site]) -> Error:
    """Adds to the message where the failed node was recorded. `sites` has one for each node of the program."""
    found = None
    for position in error.node_path:
        if position >= len(sites):
            break
        found, sites = sites[position], sites[position].inner
    if found:
        error.args = (f"{error}; recorded at {found}",)
        error.node_path = ()
    return error
