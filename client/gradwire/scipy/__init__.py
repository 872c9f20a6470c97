"""SciPy's modules, with their signatures and results, for values on the server."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gradwire.scipy import ndimage, signal, sparse

__all__ = ["ndimage", "signal", "sparse"]


def __getattr__(name: str) -> ModuleType:
    """As in SciPy, a module is imported when it is first used, since each is slow to load."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"{__name__}.{name}")
