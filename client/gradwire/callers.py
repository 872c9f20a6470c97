"""Finds the line of the user's program that led to a call, for errors and warnings."""

import sys
import warnings
from functools import cache
from types import FrameType

# These call gradwire for the user, so the line that matters is the one that called them.
LIBRARIES = frozenset(("gradwire", "numpy", "scipy", "torch", "torch_geometric"))
_INFRASTRUCTURE = sys.stdlib_module_names | {"gradwire_protos", "grpc"}


class _Modules(dict[str | None, bool]):
    def __missing__(self, name: str | None) -> bool:
        return self.setdefault(name, str(name).partition(".")[0] in LIBRARIES)


_is_library = _Modules()
# The packages that have called `connect`. They count as the user's code even if they are installed in site-packages.
connecting_packages: set[str] = set()


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _is_pythons_module(name: str) -> bool:
    return name.partition(".")[0] in _INFRASTRUCTURE or name.startswith("namedtuple_")


def is_pythons(frame: FrameType) -> bool:
    return _is_pythons_module(str(frame.f_globals.get("__name__")))


@cache
def is_users_module(name: str | None) -> bool:
    return not (_is_library[name] or _is_pythons_module(str(name)))


def is_users(frame: FrameType) -> bool:
    return is_users_module(frame.f_globals.get("__name__"))


def is_scipys_optimizer(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("scipy.optimize.")


def user_frame(start: FrameType | None = None) -> FrameType:
    frame = start or sys._getframe(2)
    while _is_library[frame.f_globals.get("__name__")] and (outer := frame.f_back):
        frame = outer
    return frame


def calling_frame() -> FrameType:
    """The first frame outside gradwire and torch, which may be that of another library."""
    frame = sys._getframe(1)
    # torch may have wrapped one of our functions, to keep its compiler out.
    while package_of(frame) in ("gradwire", "torch") and (outer := frame.f_back):
        frame = outer
    return frame


def note_connecting_package() -> None:
    connecting_packages.add(package_of(user_frame()))


def warn_caller(message: str, category: type[Warning] = UserWarning) -> None:
    frame = user_frame()
    module, registry = frame.f_globals.get("__name__", "?"), frame.f_globals.setdefault("__warningregistry__", {})
    warnings.warn_explicit(message, category, frame.f_code.co_filename, frame.f_lineno, module, registry)
