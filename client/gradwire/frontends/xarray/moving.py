"""Moves the data of xarray's objects. Coordinates stay local, since xarray reads them to align, select and group."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import xarray

from gradwire.graph.symbolic import Symbolic
from gradwire.local.labelled import stand_in_within
from gradwire.runtime import transfers
from gradwire.runtime.runtime import Runtime
from gradwire_protos.ir import dtypes


def _variables(x: Any) -> Iterator[tuple[Any, bool]]:
    """Each variable, and whether it is a coordinate."""
    if isinstance(x, xarray.Variable):
        yield x, False
    elif isinstance(x, xarray.DataArray):
        yield x.variable, False
        yield from ((each, True) for each in x.coords.variables.values())
    else:
        for node in (x,) if isinstance(x, xarray.Dataset) else x.subtree:
            yield from ((each, name in node.coords) for name, each in node.variables.items())


def _can_be_held(variable: Any) -> bool:
    is_numbers = isinstance(variable.dtype, np.dtype) and variable.dtype.name in dtypes.BY_NAME
    return is_numbers and not isinstance(variable, xarray.IndexVariable)


def put(runtime: Runtime, objects: Sequence[Any]) -> list[Any]:
    # By the data's id, so that an array that occurs twice stays one. Keeping the data keeps its id from being reused.
    moved: dict[int, tuple[Any, Symbolic]] = {}
    copies = [x.copy(deep=False) for x in objects]
    for variable, is_coordinate in (each for x in copies for each in _variables(x)):
        if not is_coordinate and _can_be_held(variable):
            data = variable.data
            if id(data) not in moved:
                moved[id(data)] = data, transfers.put_array(runtime, data)
            variable.data = moved[id(data)][1]
    return copies


def _on_server(x: Any) -> list[Any]:
    return [variable for variable, _ in _variables(x) if stand_in_within(variable) is not None]


def held_by(x: Any) -> list[Symbolic]:
    return [variable.data for variable in _on_server(x)]


def map_tensors(function: Callable[[Any], Any], x: Any, memo: dict[int, Any]) -> Any:
    if not _on_server(x):
        return x
    copied = x.copy(deep=False)
    for variable in _on_server(copied):
        variable.data = function(variable.data)
    return copied
