"""Notices what one run of a function changes in Python's state, which a repetition of its ops would not change."""

import dis
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sized
from functools import lru_cache, partial
from itertools import pairwise
from numbers import Number
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple
from weakref import ProxyTypes

from gradwire.callers import is_library, is_users_module, module_attributes
from gradwire.local import dense, readers
from gradwire.local.surroundings import is_small_and_local, variables_of

ARGUMENT = "an argument"
# Of a long container only the end is looked at, which is where it grows.
_MOST_ITEMS = 32
_MOST_OBJECTS = 2000
# A local array that the function does not name itself is compared only if it is as small as a counter or a clock.
_MOST_INDIRECT_BYTES = 4096
_CODE = (type, ModuleType, FunctionType, MethodType)
_LOADS = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR")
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
    own = Counter(each.argval for each in dis.get_instructions(code) if each.opname in _LOADS)
    return sum((_loads(each) for each in code.co_consts if isinstance(each, CodeType)), own)


@lru_cache(1024)
def _reads(code: CodeType) -> Counter[str]:
    """Its own loads, less those that only serve a `count += 1`."""
    steps = [each for each in dis.get_instructions(code) if each.opname not in ("SWAP", "EXTENDED_ARG")]
    in_place = [after.argval for op, after in pairwise(steps) if op.opname == "BINARY_OP" and op.argrepr.endswith("=")]
    return Counter(each.argval for each in steps if each.opname in _LOADS) - Counter(in_place)


def _code_of(function: Any) -> CodeType | None:
    if isinstance(function, partial):
        return _code_of(function.func)
    return getattr(getattr(function, "__wrapped__", function), "__code__", None)


def _is_opaque(x: Any) -> bool:
    kind = type(x)
    if issubclass(kind, _CODE + ProxyTypes) or kind.__module__.startswith("gradwire"):
        return True
    return readers.is_tensor(x) or any(base.__name__ in _FOLLOWED for base in kind.__mro__)


def _is_users_code(code: Any) -> bool:
    module = module_attributes(code).get("__name__") or getattr(code, "__module__", None)
    return isinstance(module, str) and is_users_module(module) and not is_library(module)


def _last_items(x: Any) -> dict[Any, Any]:
    # Another thread may be filling it, and a copy is made in one piece. A subclass's own lookup may have effects.
    if isinstance(x, dict):
        return {key: dict.get(x, key) for key in list(dict.keys(x))[-_MOST_ITEMS:]}
    items = list(x)
    return {at: items[at] for at in reversed(range(len(items))[-_MOST_ITEMS:])}


def _tensors_in(items: Iterable[Any]) -> list[Any]:
    found = [x for item in items for x in (item if type(item) in (tuple, list) else [item])]
    return list(filter(readers.is_tensor, found))


class SideEffects:
    """Made before the run. It sees what the function names and is given, and the objects and helpers behind that."""

    def __init__(self, function: Callable[..., Any], arguments: Iterable[Any] = ()) -> None:
        self._code = _code_of(function)
        self._loads = _loads(self._code) if self._code else Counter()
        # How to look at each place, what was there, and its name. Without one, each key is a name.
        self._places: list[tuple[Callable[[], dict[Any, Any]], dict[Any, Any], str | None]] = []
        self._lengths: list[tuple[str, Sized, int]] = []
        # An object has such an attribute before it has its own.
        self._class_numbers: dict[str, Number] = {}
        variables = self._add_place(partial(variables_of, function))
        self._arrays = [(name, x, dense.fingerprint(x)) for name, x in variables.items() if is_small_and_local(x)]
        self._indirect_arrays: list[tuple[str, Any, object]] = []
        owner = getattr(function, "__self__", function)
        self._search(deque([*[(ARGUMENT, x) for x in arguments], *variables.items()]), deque([type(owner)]))

    def _search(self, data: deque[tuple[str, Any]], helpers: deque[Any]) -> None:
        """Code leads far afield, so it gets only what the data leaves of the bound."""
        seen, followed = set[int](), set[int]()
        while (data or helpers) and len(seen) < _MOST_OBJECTS:
            if data:
                name, x = data.popleft()
                if id(x) not in seen:
                    seen.add(id(x))
                    data += self._look_into(name, x)
                    helpers.append(x if issubclass(type(x), _CODE) else type(x))
            elif id(helper := helpers.popleft()) not in followed:
                followed.add(id(helper))
                data += self._look_behind(helper) if _is_users_code(helper) else ()

    def _add_place(self, look: Callable[[], dict[Any, Any]], name: str | None = None) -> dict[Any, Any]:
        self._places.append((look, items := look(), name))
        return items

    def _look_into(self, name: str, x: Any) -> Iterable[tuple[str, Any]]:
        if is_small_and_local(x) and x.nbytes <= _MOST_INDIRECT_BYTES:
            self._indirect_arrays.append((name, x, dense.fingerprint(x)))
        if _is_opaque(x):
            return ()
        if isinstance(x, dict | list | deque | set):
            self._lengths.append((name, x, len(x)))
        if isinstance(x, dict | list | tuple | deque):
            return [(name, item) for item in self._add_place(partial(_last_items, x), name).values()]
        attributes = getattr(x, "__dict__", None)
        return self._add_place(attributes.copy).items() if type(attributes) is dict else ()

    def _look_behind(self, helper: Any) -> Iterable[tuple[str, Any]]:
        if isinstance(helper, MethodType):
            return [("self", helper.__self__), ("a method", helper.__func__)]
        if isinstance(helper, FunctionType):
            return self._add_place(partial(variables_of, helper)).items()
        members = self._add_place(vars(helper).copy)
        if isinstance(helper, ModuleType):
            return [(name, members[name]) for name in self._loads if name in members]
        self._class_numbers |= {name: x for name, x in members.items() if issubclass(type(x), Number)}
        return [*members.items(), *(("a base class", base) for base in helper.__bases__)]

    def changes(self, code_run: Collection[CodeType] = ()) -> Iterator[Change]:
        """`code_run` is that of the functions which the run has called. Another thread may change what they ignore."""

        def reads(name: str) -> int:
            return sum(_reads(code)[name] for code in {self._code, *code_run} if code)

        for look, before, name in self._places:
            now = look()
            for key in [key for key in {**before, **now} if before.get(key, self) is not now.get(key, self)]:
                old, new = before.get(key, None if name else self._class_numbers.get(key)), now.get(key)
                has_counted = isinstance(old, Number) and isinstance(new, Number) and old != new
                # Adding to an item loads its container once.
                is_used = self._loads[name or key] > 1 or (has_counted and reads(name or key) > bool(name))
                is_new = old is None and (name is None or key != len(before))
                yield Change(name or key, _tensors_in([old]), _tensors_in([new]), is_used, is_new)
        for name, container, length in self._lengths:
            if len(container) < length and reads(name):
                yield Change(name, [], [], True)
        for name, x, fingerprint in [*self._arrays, *(each for each in self._indirect_arrays if reads(each[0]))]:
            if dense.fingerprint(x) != fingerprint:
                yield Change(name, [x], [x], True)
