"""The line of the user's program that recorded an op, for errors that only the server can find."""

import linecache
import os
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from types import CodeType

from gradwire.callers import user_frame
from gradwire_protos.errors import Error

# Stands for one expression of the program.
Place = Hashable
_MOST_PLACES = 65_536
# By the id of the code, since hashing that would go through all its constants. Each holds its code, to keep the id.
_places: dict[tuple[int, int], tuple[Place, CodeType]] = {}


@dataclass(slots=True)
class Site:
    code: CodeType
    # Turning this into a line takes a search, which only an error needs.
    instruction: int
    # For a Vjp or a Scan, the sites of its own program's nodes.
    inner: Sequence["Site"]

    @property
    def place(self) -> Place:
        """The instruction will not do, since it shifts when Python specialises a hot loop."""
        if (known := _places.get(key := (id(self.code), self.instruction))) is None:
            if len(_places) > _MOST_PLACES:
                _places.clear()
            span = next(islice(self.code.co_positions(), self.instruction // 2, None), None)
            known = _places[key] = (id(self.code), span), self.code
        return known[0]

    def __str__(self) -> str:
        line = next((line for start, end, line in self.code.co_lines() if start <= self.instruction < end), None)
        file = os.fsdecode(self.code.co_filename)
        # A notebook's cell has a made-up file name, so only its text says which cell it is.
        text = "" if os.path.exists(file) else linecache.getline(file, line or 0).strip()
        return f'"{file}", line {line}' + (f" (`{text}`)" if text else "")


def caller(inner: Sequence[Site] = ()) -> Site:
    frame = user_frame()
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


@contextmanager
def located(sites: Sequence[Site]) -> Iterator[None]:
    """For a call of a program whose nodes have these sites."""
    try:
        yield
    except Error as error:
        raise locate(error, sites) from None
