"""Finds on the stack the line at which the user's code has called another library, and what it has called."""

import dis
import inspect
import re
import sys
import traceback
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import takewhile
from types import CodeType, FrameType
from typing import Any, NamedTuple

from gradwire.callers import is_library, is_pythons, module_attributes, package_of

_NAME_LOADS = ("LOAD_NAME", "LOAD_GLOBAL", "LOAD_FAST", "LOAD_DEREF")
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")


class LibraryCall(NamedTuple):
    # The user's frame. On a thread that runs none of the user's code, the library's outermost.
    line: FrameType
    # The library's frames, from the outermost. A compiled function has none.
    frames: list[FrameType]

    def public_name(self) -> str | None:
        """Such as "scipy.ndimage.median_filter". None if the line has called nothing of a library's."""
        path, is_global = _called_path(self.line.f_code, self.line.f_lasti)
        path = () if self.line in self.frames else path
        if path and (name := _name_of(_look_up(self.line, path[0], is_global), path[1:])):
            return name
        if not self.frames:
            return None
        return next(filter(None, map(_name_running_in, self.frames)), package_of(self.frames[0]))

    def variables(self) -> Iterator[Any]:
        """The values that the library's functions are working on."""
        return (value for frame in self.frames for value in list(frame.f_locals.values()))


def current() -> LibraryCall | None:
    """None if it is gradwire that has called the library."""
    frames: list[FrameType] = []
    is_ours = False
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if package_of(frame) == "gradwire":
            # The innermost frames are always ours. Any beyond a library's have called that library.
            is_ours = bool(frames)
        elif _is_librarys(frame):
            frames.insert(0, frame)
            is_ours = False
        elif not is_pythons(frame):
            return None if is_ours else LibraryCall(frame, frames)
    return LibraryCall(frames[0], frames) if frames and not is_ours else None


def _is_librarys(frame: FrameType) -> bool:
    return not is_pythons(frame) and is_library(package_of(frame))


@lru_cache(256)
def _called_path(code: CodeType, offset: int) -> tuple[tuple[str, ...], bool]:
    """The dotted name that the instruction at this offset calls, if any, and whether it begins with a global."""
    *earlier, call = takewhile(lambda each: each.offset <= offset, dis.get_instructions(code))
    span = call.positions
    if "CALL" not in call.opname or span is None or span.col_offset is None:
        return (), False
    # The parts of the callee are the instructions whose source begins where the call's does, and ends sooner.
    parts = [
        each
        for each in earlier
        if (at := each.positions) and at != span and (at.lineno, at.col_offset) == (span.lineno, span.col_offset)
        if each.opname not in ("PUSH_NULL", "EXTENDED_ARG", "KW_NAMES")
    ]
    if not (parts and parts[0].opname.startswith(_NAME_LOADS) and all(x.opname in _ATTRIBUTE_LOADS for x in parts[1:])):
        return (), False
    return tuple([str(each.argval) for each in parts]), parts[0].opname == "LOAD_GLOBAL"


def _look_up(frame: FrameType, name: str, is_global: bool) -> Any:
    snapshot = {} if is_global else frame.f_locals
    found = snapshot.get(name, frame.f_globals.get(name))
    # Before Python 3.13, a function's frame keeps this snapshot, which would keep an Array alive after its `del`.
    # Any reference beyond the frame's, ours and the argument's is from a call of `locals()`.
    is_unused = type(snapshot) is dict and sys.getrefcount(snapshot) <= 3
    # Under a debugger, Python would copy the empty snapshot back into the variables.
    if is_unused and frame.f_code.co_flags & inspect.CO_OPTIMIZED and frame.f_trace is None:
        snapshot.clear()
    return found


def _name_running_in(frame: FrameType) -> str | None:
    code, variables = frame.f_code, frame.f_locals
    is_method = code.co_varnames[:1] == ("self",) and "self" in variables
    inherited = _name_of_method(type(variables["self"]), code.co_name) if is_method else None
    return inherited or _exported(frame.f_globals.get("__name__"), code.co_qualname)


def _name_of_method(owner: type, name: str) -> str | None:
    """By the object's own class, since the method may be defined in a base that users never see."""
    return _exported(owner.__module__, f"{owner.__qualname__}.{name}") if hasattr(owner, name) else None


def _name_of(root: Any, attributes: Sequence[str]) -> str | None:
    """Of a library's callable, which may be compiled, or hidden behind a decorator's frame."""
    if (module := module_attributes(root).get("__name__")) and is_library(module):
        return ".".join([module, *attributes])
    owner, callee = None, root
    for name in attributes:
        owner, callee = callee, inspect.getattr_static(callee, name, None)
    if attributes and (found := _name_of_method(owner if isinstance(owner, type) else type(owner), attributes[-1])):
        return found
    callee = getattr(callee, "__func__", callee)
    # A method of a compiled class has no module of its own.
    module = getattr(getattr(callee, "__objclass__", callee), "__module__", None)
    qualified = getattr(callee, "__qualname__", None)
    return _exported(module, qualified) if isinstance(qualified, str) else None


def _exported(module: str | None, qualified: str) -> str | None:
    """The shortest public name of a function, a class or a method that a library's module defines."""
    if not (isinstance(module, str) and is_library(module)):
        return None
    head, *rest = re.sub(r"\.__(new|init|call)__$", "", qualified).split(".")
    if head.startswith("_") or "<" in qualified or any(x.startswith("_") and not x.endswith("__") for x in rest):
        return None
    public = list(takewhile(lambda part: not part.startswith("_"), module.split(".")))
    parents = [".".join(public[:length]) for length in range(1, len(public) + 1)]
    offered = {x: found for x in parents if callable(found := module_attributes(sys.modules.get(x)).get(head))}
    if not offered:
        return None
    # Another function of the same name may stand further up, as `numpy.sum` does above `numpy.ma.sum`.
    nearest = list(offered.values())[-1]
    return ".".join([next(x for x, found in offered.items() if found is nearest), head, *rest])
