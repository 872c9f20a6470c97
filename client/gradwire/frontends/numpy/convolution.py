"""NumPy's convolution and correlation."""

from collections.abc import Callable
from typing import Any

# By their names within `numpy`.
FUNCTIONS: dict[str, Callable[..., Any]] = {}
