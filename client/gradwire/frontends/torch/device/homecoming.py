"""The warning for a model that its user has put on the server, and that a trainer moves back to the CPU."""

import warnings
from itertools import dropwhile

from gradwire.callers import package_of
from gradwire.frontends.numpy import library_calls
from gradwire.frontends.torch.device.names import aliases

# A library's own class of modules may override these, and then it is their caller who asks for the move.
_MOVES = frozenset(("__call__", "_apply", "cpu", "to", "wrapped", "wrapper"))
_has_warned = False


def warn_if_moved_by_library() -> None:
    """Under `gradwire run` a trainer has chosen the server itself, and moves the model home when it has finished."""
    global _has_warned
    if _has_warned or aliases:
        return
    if (call := library_calls.current()) is None:
        return
    frames = [frame for frame in reversed(call.frames) if package_of(frame) != "torch"]
    if asking := next(dropwhile(lambda frame: frame.f_code.co_name in _MOVES, frames), None):
        _has_warned, line = True, call.line
        warnings.warn_explicit(
            f"{package_of(asking)} has moved a model from the server to this machine's CPU, where it now runs; "
            "for a library that picks the device itself, leave out remote.put and start the script by `gradwire run`",
            UserWarning,
            line.f_code.co_filename,
            line.f_lineno,
        )
