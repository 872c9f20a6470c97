"""Whether a call may wait for the server, and whether it should so that the program can catch an error in the data.

`try: cholesky(a)` is how programs ask whether a matrix is positive definite. An error at a later read would miss the
`except` clause, and would never come if the result is dropped. Other calls have no reason to wait.
"""

import dis
import sys
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any

from gradwire.callers import user_frame
from gradwire.graph.refs import current_trace
from gradwire.graph.watching import CellWatcher, current_watcher, setting
from gradwire_protos.errors import Error

_HANDLER, _WITH = dis.opmap["PUSH_EXC_INFO"], dis.opmap["WITH_EXCEPT_START"]


def can_read() -> bool:
    """False in a function that is traced, captured or the body of a loop."""
    return not current_trace.get() and not isinstance(current_watcher.get(), CellWatcher)


@lru_cache(1024)
def _handlers_around(code: CodeType, offset: int) -> frozenset[str]:
    """The kinds of statement that an exception at this instruction would pass through."""
    bytecode: Any = dis.Bytecode(code)
    found, entries = set(), bytecode.exception_entries
    for _ in entries:
        # A handler's own instructions lie within the next statement out.
        offset = next((each.target for each in entries if each.start <= offset < each.end), -1)
        if offset >= 0 and code.co_code[offset] == _HANDLER:
            found.add("with" if code.co_code[offset + 2] == _WITH else "try")
    return frozenset(found)


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _names_error(frame: FrameType) -> bool:
    return "LinAlgError" in frame.f_code.co_names and bool(_handlers_around(frame.f_code, frame.f_lasti))


def _catching_frame() -> FrameType | None:
    """Most callers further up are within some `try`, so there only one that names the error counts."""
    caller = user_frame(sys._getframe(1))
    if "try" in _handlers_around(caller.f_code, caller.f_lasti):
        return caller
    return next(filter(_names_error, _outwards(caller)), None)


def _is_caught() -> bool:
    return _catching_frame() is not None


def must_raise_at_once() -> bool:
    """For a call that may end in a `LinAlgError`."""
    return can_read() and setting(_is_caught)


def _is_transformed(frame: FrameType | None) -> bool:
    return any(each.f_globals.get("__package__") == "gradwire.transforms" for each in _outwards(frame))


def is_caught_within_transform() -> bool:
    """Whether the error would decide which ops a traced, captured or scanned function records."""
    return not can_read() and _is_transformed(_catching_frame())


def refuse_handler(name: str) -> None:
    """For such a call that cannot wait. The refusal is of no type that a clause for bad matrices would list."""
    if _is_transformed(next(filter(_names_error, _outwards(sys._getframe(1))), None)):
        raise Error(
            f"linalg.{name}: this function is recorded without its values, so it could never catch a LinAlgError; "
            "catch that outside it, where the results are read"
        )
