"""Whatever NumPy can make an array of, and what would be lost on the way: masks and units."""

import array
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir.indices import Array
from gradwire_protos.limits import MAX_RANK

_PLAIN = frozenset((bool, int, float, complex, np.ndarray))
_TEXT = (str, bytes)


def is_array_like(value: object, *, tables: bool = False) -> bool:
    """A table's columns have names, which a function that takes one will want to use, so by default it is not."""
    if isinstance(value, np.ndarray | array.array | memoryview):
        return True
    kind = type(value)
    is_table = hasattr(kind, "columns") or hasattr(kind, "colnames")
    is_convertible = hasattr(kind, "__array__") or hasattr(kind, "__array_interface__")
    return is_convertible and (tables or not is_table) and not issubclass(kind, np.generic | Mapping)


def _parts(value: Any, depth: int = 0) -> Iterator[Any]:
    """`value`, or for nested lists their items, and the arrays that these wrap. Plain ones are left out."""
    if type(value) in _PLAIN or isinstance(value, (np.generic, *_TEXT)) or depth > MAX_RANK:
        return
    if isinstance(value, Sequence) and not is_array_like(value):
        if not _PLAIN.issuperset(map(type, value)):
            for item in value:
                yield from _parts(item, depth + 1)
        return
    yield value
    if not isinstance(value, np.ndarray):
        # dask keeps a sample of its chunks as `_meta`, and xarray its array as `variable.data`.
        for wrapped in (getattr(value, "_meta", None), getattr(getattr(value, "variable", None), "data", None)):
            if is_array_like(wrapped):
                yield from _parts(wrapped, depth + 1)


def _has_mask(part: Any) -> bool:
    # pandas has a method of this name, and its missing values become NaN.
    mask = getattr(part, "mask", None) if hasattr(type(part), "mask") else None
    return mask is not None and not callable(mask)


def _unit_of(part: Any) -> str | None:
    """astropy calls it `unit`, pint and unyt `units`."""
    units = (str(getattr(part, name, None) or "") for name in ("unit", "units") if hasattr(type(part), name))
    return next((unit for unit in units if unit not in ("", "dimensionless")), None)


def as_array(value: Any) -> Array:
    if type(value) is np.ndarray:
        return value
    for part in _parts(value):
        if _has_mask(part):
            raise InvalidArgument("a masked array would lose its mask; pass x.filled(nan) instead")
        if unit := _unit_of(part):
            raise InvalidArgument(f"the unit {unit} would be lost; pass the numbers alone, as x.value or x.magnitude")
    try:
        converted = np.asarray(value)
    except InvalidArgument:
        raise
    except (ValueError, TypeError, RuntimeError) as error:
        raise InvalidArgument(f"this {type(value).__name__} is not a tensor: {error}") from None
    if converted.dtype.kind in "OUS":
        raise InvalidArgument(f"this {type(value).__name__} is not a tensor of numbers")
    return converted
