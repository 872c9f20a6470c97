"""Python's basic indexing, as a strided slice followed by a reshape."""

from typing import Any, NamedTuple

from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir.attributes import as_integer
from gradwire_protos.ir.spec import Shape


class BadIndex(InvalidArgument, IndexError):
    """An IndexError too, as Python's own containers raise."""


class Slicing(NamedTuple):
    starts: Shape
    counts: Shape
    steps: Shape
    shape: Shape


def _positions(item: Any, length: int) -> range:
    try:
        if isinstance(item, slice):
            return range(length)[item]
        # torch lets any tensor of one element pass for an integer, but indexes by it differently.
        position = range(length)[as_integer(item.tolist() if hasattr(item, "tolist") else item)]
    except IndexError:
        raise BadIndex(f"the index {item} is out of range for a dim of length {length}") from None
    except (TypeError, ValueError):
        raise BadIndex(
            f"a {type(item).__name__} is no basic index: expected integers, slices with a step other than 0, "
            "None and '...'; for a pin, index_select, gather and where do the rest"
        ) from None
    return range(position, position + 1)


def read_key(key: Any, shape: Shape) -> Slicing:
    items = list(key) if isinstance(key, tuple) else [key]
    ellipses = [position for position, item in enumerate(items) if item is Ellipsis]
    spare = len(shape) - sum(item is not None and item is not Ellipsis for item in items)
    if spare < 0 or len(ellipses) > 1:
        raise BadIndex(f"there are too many indices for shape {shape}")
    at = ellipses[0] if ellipses else len(items)
    items[at : at + 1] = [slice(None)] * spare
    taken: list[range] = []
    result = []
    for item in items:
        if item is None:
            result.append(1)
            continue
        taken.append(_positions(item, shape[len(taken)]))
        if isinstance(item, slice):
            result.append(len(taken[-1]))
    steps = tuple(each.step if len(each) > 1 else 1 for each in taken)
    return Slicing(tuple(each.start for each in taken), tuple(map(len, taken)), steps, tuple(result))
