"""Tells the user's code from libraries, and finds the line of it that led to a call, for errors and warnings."""

import sys
import warnings
from functools import cache
from pathlib import PurePath
from types import FrameType, FunctionType, ModuleType
from typing import Any

# These call gradwire for the user, so the line that matters is the one that called them.
LIBRARIES = frozenset(("gradwire", "numpy", "scipy", "torch", "torch_geometric"))
_INSTALLED = frozenset(("site-packages", "dist-packages"))
_INFRASTRUCTURE = sys.stdlib_module_names | {"gradwire_protos", "grpc"}


class _Modules(dict[str | None, bool]):
    def __missing__(self, name: str | None) -> bool:
        return self.setdefault(name, str(name).partition(".")[0] in LIBRARIES)


_calls_for_user = _Modules()
# The packages that have called `connect`. They count as the user's code even if they are installed in site-packages.
_connecting_packages: set[str] = set()


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _is_pythons_module(name: str) -> bool:
    return name.partition(".")[0] in _INFRASTRUCTURE or name.startswith("namedtuple_")


def is_pythons(frame: FrameType) -> bool:
    return _is_pythons_module(str(frame.f_globals.get("__name__")))


@cache
def is_users_module(name: str | None) -> bool:
    return not (_calls_for_user[name] or _is_pythons_module(str(name)))


def is_users(frame: FrameType) -> bool:
    return is_users_module(frame.f_globals.get("__name__"))


def is_library(module: str) -> bool:
    package = module.partition(".")[0]
    if package in LIBRARIES:
        return package != "gradwire"
    return package not in _connecting_packages and _is_installed_library(package)


@cache
def _is_installed_library(package: str) -> bool:
    """An installed package is the user's own if it is the program, or if one of its modules imports gradwire."""
    path = getattr(sys.modules.get(package), "__file__", None) or ""
    modules = [module for name, module in sys.modules.copy().items() if name.partition(".")[0] == package]
    # A namespace package has no file.
    paths = [path] if path else [module_attributes(module).get("__file__") or "" for module in modules]
    program = getattr(getattr(sys.modules.get("__main__"), "__spec__", None), "name", "")
    if package in ("__main__", program.partition(".")[0]) or all(
        _INSTALLED.isdisjoint(PurePath(x).parts) for x in paths
    ):
        return False
    return not any(_is_gradwires(value) for module in modules for value in list(module_attributes(module).values()))


def module_attributes(module: Any) -> dict[str, Any]:
    """Without waking a module that loads lazily."""
    return object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}


def _is_gradwires(value: Any) -> bool:
    is_definition = issubclass(type(value), type | FunctionType)
    origin = module_attributes(value).get("__name__") or (value if is_definition else type(value)).__module__
    return str(origin).partition(".")[0] == "gradwire"


def is_scipys_optimizer(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("scipy.optimize.")


def user_frame(start: FrameType | None = None) -> FrameType:
    frame = start or sys._getframe(2)
    while _calls_for_user[frame.f_globals.get("__name__")] and (outer := frame.f_back):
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
    _connecting_packages.add(package_of(user_frame()))


def warn_caller(message: str, category: type[Warning] = UserWarning) -> None:
    frame = user_frame()
    module, registry = frame.f_globals.get("__name__", "?"), frame.f_globals.setdefault("__warningregistry__", {})
    warnings.warn_explicit(message, category, frame.f_code.co_filename, frame.f_lineno, module, registry)
