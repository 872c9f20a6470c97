"""Loads the frontend for xarray as soon as xarray may be wrapping an Array, however it came by it.

To tell whether an object is an array, xarray asks it for `__array_function__` or `__array_namespace__`.
"""

import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any, cast


@cache
def _load_frontend() -> None:
    import_module("gradwire.frontends.xarray")


def prepare_for_xarray() -> None:
    if sys.modules.get("xarray"):
        _load_frontend()


class _Probed:
    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is not None:
            prepare_for_xarray()
        return self._method.__get__(instance, owner)


def probed_by_xarray(method: Callable[..., Any]) -> Callable[..., Any]:
    return cast(Callable[..., Any], _Probed(method))
