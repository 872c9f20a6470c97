"""Finds the local random generators and the iterators that a function can reach, and reads their states."""

import gc
import random
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import chain
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from gradwire.callers import is_users_module
from gradwire.local.iterators import position_reader

# The search goes outwards, so these bounds leave out only what is far from the function.
_MOST_OBJECTS_FROM_FUNCTION = 5000
_MOST_OBJECTS_FROM_FRAME = 200
_CONTAINERS = (dict, list, tuple, set, deque)
_PLAIN = frozenset((type(None), bool, int, float, str, bytes, CodeType))


class Generator(NamedTuple):
    source: Any
    name: str
    # Whether another thread, such as a loader's, may be the one that draws from it.
    may_be_shared: bool

    @property
    def is_iterator(self) -> bool:
        return position_reader(type(self.source)) is not None

    def state(self) -> object:
        read = _state_reader(self.source.__class__)
        return read and read(self.source)


@lru_cache(256)
def _state_reader(kind: Any) -> Callable[[Any], object] | None:
    if issubclass(kind, random.Random):
        return random.Random.getstate
    if issubclass(kind, np.random.Generator):
        return lambda x: _comparable(x.bit_generator.state)
    if issubclass(kind, np.random.RandomState):
        return lambda x: _comparable(x.get_state(legacy=False))
    if issubclass(kind, np.random.SeedSequence):
        return lambda x: x.n_children_spawned
    if (torch := sys.modules.get("torch")) and issubclass(kind, torch.Generator):
        return lambda x: x.get_state().numpy().tobytes()
    return position_reader(kind)


def _comparable(state: Any) -> object:
    if isinstance(state, dict):
        return [_comparable(part) for part in state.values()]
    return state.tobytes() if hasattr(state, "tobytes") else state


def global_generators() -> Iterator[Generator]:
    yield Generator(random.getstate.__self__, "Python's random", True)  # type: ignore[attr-defined]
    yield Generator(np.random.get_state.__self__, "np.random", True)  # type: ignore[attr-defined]
    if torch := sys.modules.get("torch"):
        yield Generator(torch.default_generator, "torch's generator", True)


def _named_by(code: CodeType, scope: dict[str, Any]) -> list[Any]:
    """The globals that the code names, and what it names within modules of the user's, as in `config.rng`."""
    found: list[Any] = []
    scopes = [scope]
    for each in scopes:
        for x in map(each.get, code.co_names):
            if type(x) is not ModuleType:
                found.append(x)
            elif is_users_module(vars(x).get("__name__")) and all(vars(x) is not known for known in scopes):
                scopes.append(vars(x))
    return found


def _held_by(x: Any) -> list[Any]:
    kind = type(x)
    if kind is FunctionType:
        cells = [held for cell in x.__closure__ or () for held in gc.get_referents(cell)]
        named = _named_by(x.__code__, x.__globals__) if is_users_module(x.__globals__.get("__name__")) else []
        return [*cells, *(x.__defaults__ or ()), *(x.__kwdefaults__ or {}).values(), *named]
    if issubclass(kind, type):
        return [*vars(x).values(), *x.__bases__] if is_users_module(str(x.__module__)) else []
    if kind in _CONTAINERS:
        return gc.get_referents(x) if len(x) <= _MOST_OBJECTS_FROM_FUNCTION else []
    # This sees slots, bound methods and suspended iterators too, and runs none of the object's own code.
    return [] if issubclass(kind, ModuleType) or str(kind.__module__).startswith("gradwire") else gc.get_referents(x)


def _search(roots: Iterable[Any], most_objects: int, *, private_depth: int) -> Iterator[Generator]:
    waiting, seen = deque((x, 0) for x in roots), set[int]()
    while waiting and len(seen) < most_objects:
        x, depth = waiting.popleft()
        kind: type = type(x)
        if kind in _PLAIN or id(x) in seen or (kind in _CONTAINERS and not x):
            continue
        seen.add(id(x))
        if _state_reader(kind):
            yield Generator(x, f"a local {kind.__name__}", depth >= private_depth)
        waiting += [(held, depth + 1) for held in _held_by(x)]


def generators_of_call(function: Any, arguments: Iterable[Any]) -> Iterator[Generator]:
    """The global ones first."""
    return chain(global_generators(), _search([function, *arguments], _MOST_OBJECTS_FROM_FUNCTION, private_depth=3))


def generators_of_frame(frame: FrameType) -> Iterator[Generator]:
    # Its locals stay unread: under a trace function Python writes them back, over what another thread has assigned.
    return _search(_named_by(frame.f_code, frame.f_globals), _MOST_OBJECTS_FROM_FRAME, private_depth=0)
