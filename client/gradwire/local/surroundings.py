"""What can be seen, from outside a function, of the Python state that it uses."""

import dis
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from types import CodeType, SimpleNamespace
from typing import Any

import numpy as np

from gradwire.local import dense, readers
from gradwire_protos.ir import dtypes

# Settings sit in small containers, and looking through large ones at each call would cost more than the call.
_MOST_ITEMS = 32
_MOST_HASHED_BYTES = 1 << 20


@lru_cache(256)
def _global_names(code: CodeType) -> list[str]:
    own = [each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL"]
    inner = [name for each in code.co_consts if isinstance(each, CodeType) for name in _global_names(each)]
    return list(dict.fromkeys(own + inner))


def variables_of(function: Any) -> dict[str, Any]:
    """What the function closes over, its defaults, the globals that it names, and the attributes of its object."""
    if isinstance(function, partial):
        given = {f"argument {position}": x for position, x in enumerate(function.args)}
        return variables_of(function.func) | given | function.keywords
    found = {}
    if code := getattr(function, "__code__", None):
        found = {name: function.__globals__.get(name) for name in _global_names(code)}
        found.update({f"default {position}": x for position, x in enumerate(function.__defaults__ or ())})
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            # ValueError says that the variable has no value yet.
            with suppress(ValueError):
                found[name] = cell.cell_contents
    attributes = getattr(getattr(function, "__self__", function), "__dict__", {})
    if wrapped := attributes.get("__wrapped__"):
        # A decorator, such as `torch.no_grad()`, has variables of its own.
        return {f"outer {name}": x for name, x in found.items()} | variables_of(wrapped)
    return found | {f".{name}" if name in found else name: x for name, x in attributes.items()}


def _with_items(found: list[Any]) -> Iterator[Any]:
    for x in found:
        yield x
        is_record = issubclass(type(x), SimpleNamespace) or hasattr(type(x), "__dataclass_fields__")
        items = getattr(x, "__dict__", None) if is_record else x
        if type(items) in (dict, list) and len(items) <= _MOST_ITEMS:  # type: ignore[arg-type]
            yield from items.values() if isinstance(items, dict) else items  # type: ignore[misc]


def is_small_and_local(x: Any) -> bool:
    """Whether it is a dense array whose contents `dense.fingerprint` can read, and quickly."""
    if type(x) is np.ndarray:
        is_readable = not x.dtype.hasobject and x.dtype.kind not in "mM"
    elif type(x).__name__ == "Tensor" and readers.is_tensor(x):
        is_dense = str(x.layout) == "torch.strided" and not (x.is_meta or x.is_nested)
        is_readable = is_dense and str(x.dtype).removeprefix("torch.") in dtypes.BY_NAME
    else:
        return False
    return is_readable and x.nbytes <= _MOST_HASHED_BYTES


class Surroundings:
    """A snapshot, by identity, and for small local arrays by contents. `objects` are among the function's arguments."""

    def __init__(self, function: Callable[..., Any], objects: Sequence[Any]) -> None:
        self._function = function
        self._found = self._look(objects)
        self._arrays = [(x, dense.fingerprint(x)) for x in self._found if is_small_and_local(x)]

    def _look(self, objects: Sequence[Any]) -> list[Any]:
        attributes = [value for x in objects for value in getattr(x, "__dict__", {}).values()]
        return list(_with_items([*variables_of(self._function).values(), *attributes]))

    def have_changed(self, objects: Sequence[Any]) -> bool:
        is_same = list(map(id, self._look(objects))) == list(map(id, self._found))
        return not (is_same and all(dense.fingerprint(x) == fingerprint for x, fingerprint in self._arrays))
