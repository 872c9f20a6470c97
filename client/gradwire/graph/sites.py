"""The line of the user's program that recorded an op, for errors that only the server can find."""

import linecache
import os
import sys
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from types import CodeType

from gradwire.callers import user_frame
from gradwire_protos.errors import Error

# Stands for one expression of the program.
Place = Hashable
_MOST_SITES = 65_536


@dataclass(slots=True)
class Site:
    code: CodeType
    # Turning this into a line takes a search, which only an error needs.
    instruction: int
    # Unlike the instruction, it does not shift when Python specialises a hot loop.
    place: Place
    # For a Vjp or a Scan, the sites of its own program's nodes.
    inner: Sequence["Site"] = ()

    def __str__(self) -> str:
        line = next((line for start, end, line in self.code.co_lines() if start <= self.instruction < end), None)
        file = os.fsdecode(self.code.co_filename)
        # A notebook's cell has a made-up file name, so only its text says which cell it is.
        text = "" if os.path.exists(file) else linecache.getline(file, line or 0).strip()
        return f'"{file}", line {line}' + (f" (`{text}`)" if text else "")


# By the id of the code, since hashing that would go through all its constants. Each holds its code, to keep the id.
_sites: dict[tuple[int, int], Site] = {}


def _new_site(code: CodeType, instruction: int) -> Site:
    if len(_sites) > _MOST_SITES:
        _sites.clear()
    span = next(islice(code.co_positions(), instruction // 2, None), None)
    site = _sites[id(code), instruction] = Site(code, instruction, (id(code), span))
    return site


def caller(inner: Sequence[Site] = (), own_frames: int = 1) -> Site:
    """The search skips so many `own_frames`, since Python makes an object for each frame that is looked at."""
    frame = user_frame(sys._getframe(own_frames))
    site = _sites.get((id(frame.f_code), frame.f_lasti)) or _new_site(frame.f_code, frame.f_lasti)
    return replace(site, inner=inner) if inner else site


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


@contextmanager
def located(sites: Sequence[Site]) -> Iterator[None]:
    """For a call of a program whose nodes have these sites."""
    try:
        yield
    except Error as error:
        raise locate(error, sites) from None
