"""Notices draws from local random generators, which a function that is traced once would repeat at every run."""

import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from gradwire_protos.errors import InvalidArgument


def _named_by(function: Any) -> list[Any]:
    """What the function closes over, its defaults, the globals that it names, and the attributes of its object."""
    if isinstance(function, partial):
        return [*function.args, *function.keywords.values(), *_named_by(function.func)]
    found = list(getattr(getattr(function, "__self__", function), "__dict__", {}).values())
    if code := getattr(function, "__code__", None):
        found += [*(function.__defaults__ or ()), *map(function.__globals__.get, code.co_names)]
        for cell in function.__closure__ or ():
            # ValueError says that the variable has no value yet.
            with suppress(ValueError):
                found.append(cell.cell_contents)
    return found


def _state_reader(x: Any) -> Callable[[], object] | None:
    numpy, torch, kind = sys.modules.get("numpy.random"), sys.modules.get("torch"), type(x)
    if kind is random.Random:
        return x.getstate  # type: ignore[no-any-return]
    if numpy and issubclass(kind, numpy.Generator):
        return lambda: _comparable(x.bit_generator.state)
    if numpy and issubclass(kind, numpy.RandomState):
        return lambda: _comparable(x.get_state(legacy=False))
    if torch and issubclass(kind, torch.Generator):
        return lambda: x.get_state().numpy().tobytes()
    return None


def _comparable(state: Any) -> object:
    if isinstance(state, dict):
        return [_comparable(part) for part in state.values()]
    return state.tobytes() if hasattr(state, "tobytes") else state


def _generators_of(function: Any, torch_may_draw: bool) -> list[tuple[str, Callable[[], object]]]:
    """The global ones, and those that the function or a function that it names can be seen to use."""
    near = _named_by(function)
    near += [x for each in near if hasattr(type(each), "__code__") for x in _named_by(each)]
    found: list[tuple[str, Callable[[], object]]] = [("Python's random", random.getstate)]
    if numpy := sys.modules.get("numpy.random"):
        found.append(("np.random", lambda: _comparable(numpy.get_state(legacy=False))))
    if (torch := sys.modules.get("torch")) and torch_may_draw:
        near = [x for x in near if not issubclass(type(x), torch.Generator)]
    elif torch and (read := _state_reader(torch.default_generator)):
        found.append(("torch's generator", read))
    return found + [(f"a local {type(x).__name__}", read) for x in near if (read := _state_reader(x))]


@contextmanager
def refusing_draws(function: Any, subject: str, advice: str, *, torch_may_draw: bool = False) -> Iterator[None]:
    """For a block that calls `function`. It cannot tell the draws of another thread from the function's."""
    generators = _generators_of(function, torch_may_draw)
    before = [read() for _, read in generators]
    yield
    for (name, read), state in zip(generators, before, strict=True):
        if read() != state:
            raise InvalidArgument(f"{subject} draws from {name}, which would give the same numbers each time; {advice}")
