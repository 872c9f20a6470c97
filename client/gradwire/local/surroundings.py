"""What can be seen, from outside a function, of the Python state that it uses."""

import dis
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from types import CodeType, SimpleNamespace
from typing import Any

import numpy as np

from gradwire.local import dense, readers

# Settings sit in small containers, and looking through large ones at each call would cost more than the call.
_MOST_ITEMS = 32
_MOST_HASHED_BYTES = 1 << 20


@lru_cache(256)
def _global_names(code: CodeType) -> list[str]:
    own = [each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL"]
    inner = [name for each in code.co_consts if isinstance(each, CodeType) for name in _global_names(each)]
    return list(dict.fromkeys(own + inner))


def named_by(function: Any) -> list[Any]:
    """What the function closes over, its defaults, the globals that it names, and the attributes of its object."""
    if isinstance(function, partial):
        return [*function.args, *function.keywords.values(), *named_by(function.func)]
    found = list(getattr(getattr(function, "__self__", function), "__dict__", {}).values())
    if code := getattr(function, "__code__", None):
        found += [*(function.__defaults__ or ()), *map(function.__globals__.get, _global_names(code))]
        for cell in function.__closure__ or ():
            # ValueError says that the variable has no value yet.
            with suppress(ValueError):
                found.append(cell.cell_contents)
    return found


def _with_items(found: list[Any]) -> Iterator[Any]:
    for x in found:
        yield x
        is_record = isinstance(x, SimpleNamespace) or hasattr(type(x), "__dataclass_fields__")
        items = getattr(x, "__dict__", None) if is_record else x
        if type(items) in (dict, list) and len(items) <= _MOST_ITEMS:  # type: ignore[arg-type]
            yield from items.values() if isinstance(items, dict) else items  # type: ignore[misc]


def _is_small_and_local(x: Any) -> bool:
    is_torch = type(x).__name__ == "Tensor" and readers.is_tensor(x) and str(x.layout) == "torch.strided"
    is_numpy = type(x) is np.ndarray and not x.dtype.hasobject
    return (is_torch or is_numpy) and x.nbytes <= _MOST_HASHED_BYTES


class Surroundings:
    """A snapshot, by identity, and for small local arrays by contents."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._found = list(_with_items(named_by(function)))
        self._arrays = [(x, dense.fingerprint(x)) for x in self._found if _is_small_and_local(x)]

    def have_changed(self) -> bool:
        is_same = list(map(id, _with_items(named_by(self._function)))) == list(map(id, self._found))
        return not (is_same and all(dense.fingerprint(x) == fingerprint for x, fingerprint in self._arrays))
