"""Whether a call may wait for the server, and whether it should so that the program can catch an error in the data.

`try: cholesky(a)` is how programs ask whether a matrix is positive definite. An error at a later read would miss the
`except` clause, and would never come if the result is dropped. Other calls have no reason to wait.
"""

import dis
import sys
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any

from gradwire.callers import user_frame
from gradwire.graph.refs import current_trace
from gradwire.graph.watching import CellWatcher, current_watcher, setting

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


def _is_caught() -> bool:
    """Most callers further up are within some `try`, so there only one that names the error counts."""
    frame: FrameType | None = sys._getframe(1)
    caller = user_frame(frame)
    while frame and not ("LinAlgError" in frame.f_code.co_names and _handlers_around(frame.f_code, frame.f_lasti)):
        frame = frame.f_back
    return frame is not None or "try" in _handlers_around(caller.f_code, caller.f_lasti)


def must_raise_at_once() -> bool:
    """For a call that may end in a `LinAlgError`."""
    return can_read() and setting(_is_caught)
