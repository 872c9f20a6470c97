"""xarray's arrays as operands. A program cannot have one without the module, so nothing is imported."""

import sys
from typing import Any

from gradwire.local.operand import StandIn


def is_labelled(x: Any) -> bool:
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(x, (getattr(xarray, "DataArray", ()), getattr(xarray, "Variable", ())))


def stand_in_within(x: Any) -> StandIn | None:
    """The value on the server that a `DataArray` or a `Variable` wraps, if it does."""
    if not is_labelled(x):
        return None
    variable = getattr(x, "variable", x)
    # The public `data` would load a variable that is still in its file.
    data = variable._data if hasattr(variable, "_data") else variable.data
    return data if isinstance(data, StandIn) else None
