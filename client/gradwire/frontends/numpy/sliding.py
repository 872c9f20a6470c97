"""Sliding windows as a view."""

from collections.abc import Callable
from typing import Any

# By their names within `numpy`.
FUNCTIONS: dict[str, Callable[..., Any]] = {}
