"""Notices what one run of a function changes in Python's state, which a repetition of its ops would not change."""

import dis
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from itertools import islice
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from gradwire.local import dense, readers
from gradwire.local.surroundings import is_small_and_local, variables_of

ARGUMENT = "an argument"
# Of a long container only the end is looked at, which is where it grows.
_MOST_ITEMS = 32
_MOST_OBJECTS = 2000
# Their steps run as Python at every call.
_FOLLOWED = frozenset(("Optimizer", "LRScheduler"))


class Change(NamedTuple):
    """Of a variable or an attribute, or of the container that it holds."""

    name: str
    # The tensors that have left their places, and those that have taken a place.
    old_tensors: list[Any]
    new_tensors: list[Any]
    # Whether the function also looks at it. One that it only counts up, or appends to, cannot affect its ops.
    is_used: bool
    # Whether it has put something under a key or a name that had nothing, or None.
    fills_a_cache: bool = False


@lru_cache(256)
def _loads(code: CodeType) -> Counter[str]:
    kinds = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR")
    own = Counter(each.argval for each in dis.get_instructions(code) if each.opname in kinds)
    return sum((_loads(each) for each in code.co_consts if isinstance(each, CodeType)), own)


def _code_of(function: Any) -> CodeType | None:
    if isinstance(function, partial):
        return _code_of(function.func)
    return getattr(getattr(function, "__wrapped__", function), "__code__", None)


def _is_opaque(x: Any) -> bool:
    kind = type(x)
    if issubclass(kind, type | ModuleType | FunctionType | MethodType) or kind.__module__.startswith("gradwire"):
        return True
    return readers.is_tensor(x) or any(base.__name__ in _FOLLOWED for base in kind.__mro__)


def _last_items(x: Any) -> dict[Any, Any]:
    # Another thread may be filling it, and a copy is made in one piece.
    if isinstance(x, dict):
        return dict(islice(reversed(dict.copy(x).items()), _MOST_ITEMS))
    items = list(x)
    return {at: items[at] for at in reversed(range(len(items))[-_MOST_ITEMS:])}


def _tensors_in(items: Iterable[Any]) -> list[Any]:
    found = [x for item in items for x in (item if type(item) in (tuple, list) else [item])]
    return list(filter(readers.is_tensor, found))


class SideEffects:
    """Made before the run. It sees what the function names and is given, and the containers and objects behind that."""

    def __init__(self, function: Callable[..., Any], arguments: Iterable[Any] = ()) -> None:
        self._loads = _loads(code) if (code := _code_of(function)) else Counter()
        variables = variables_of(function)
        # How to look at each place, what was there, and its name. Without one, each key is a name.
        self._places: list[tuple[Callable[[], dict[Any, Any]], dict[Any, Any], str | None]] = []
        self._places.append((partial(variables_of, function), variables, None))
        self._arrays = [(name, x, dense.fingerprint(x)) for name, x in variables.items() if is_small_and_local(x)]
        waiting = deque([*[(ARGUMENT, x) for x in arguments], *variables.items()])
        seen: set[int] = set()
        while waiting and len(seen) < _MOST_OBJECTS:
            name, x = waiting.popleft()
            if id(x) in seen or _is_opaque(x):
                continue
            seen.add(id(x))
            if isinstance(x, dict | list | tuple | deque):
                self._places.append((partial(_last_items, x), items := _last_items(x), name))
                waiting += [(name, item) for item in items.values()]
            elif type(attributes := getattr(x, "__dict__", None)) is dict:
                self._places.append((attributes.copy, items := attributes.copy(), None))
                waiting += items.items()

    def changes(self) -> Iterator[Change]:
        for look, before, name in self._places:
            now = look()
            for key in [key for key in {**before, **now} if before.get(key, self) is not now.get(key, self)]:
                old, new = _tensors_in([before.get(key)]), _tensors_in([now.get(key)])
                is_new = before.get(key) is None and (name is None or key != len(before))
                yield Change(name or key, old, new, self._loads[name or key] > 1, is_new)
        for name, x, fingerprint in self._arrays:
            if dense.fingerprint(x) != fingerprint:
                yield Change(name, [x], [x], True)
