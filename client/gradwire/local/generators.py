"""Notices draws from local random generators, which a function that is traced once would repeat at every run."""

import random
import sys
import threading
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from types import FrameType
from typing import Any, NamedTuple

from gradwire.callers import is_pythons, is_users, user_frame
from gradwire.local.surroundings import variables_of
from gradwire.local.torch_modes import is_in_backward
from gradwire_protos.errors import InvalidArgument

# A check costs as much as a few ops, so a line in a loop is followed by one only so often.
_CHECKED_VISITS = 4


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


class _Generator(NamedTuple):
    name: str
    state: Callable[[], object]
    is_global: bool


def _generators_of(function: Any) -> list[_Generator]:
    """The global ones, and those that the function or a function that it names can be seen to use."""
    near = list(variables_of(function).values())
    near += [x for each in near if hasattr(type(each), "__code__") for x in variables_of(each).values()]
    found = [_Generator("Python's random", random.getstate, True)]
    if numpy := sys.modules.get("numpy.random"):
        found.append(_Generator("np.random", lambda: _comparable(numpy.get_state(legacy=False)), True))
    if (torch := sys.modules.get("torch")) and (read := _state_reader(torch.default_generator)):
        found.append(_Generator("torch's generator", read, True))
    return found + [_Generator(f"a local {type(x).__name__}", read, False) for x in near if (read := _state_reader(x))]


def _other_threads() -> set[tuple[FrameType, int]]:
    """Where each of them is."""
    return {(top, top.f_lasti) for thread, top in sys._current_frames().items() if thread != threading.get_ident()}


def _has_program_moved(before: set[tuple[FrameType, int]], now: set[tuple[FrameType, int]]) -> bool:
    """Whether another thread has moved that the program has started, and not gradwire or gRPC."""
    stacks = [[frame for frame, _ in traceback.walk_stack(top) if not is_pythons(frame)] for top, _ in before ^ now]
    return any(stack and is_users(stack[-1]) for stack in stacks)


class Draws:
    """Compares the generators' states before and after each of the program's own lines."""

    def __init__(self, function: Any, subject: str, advice: str) -> None:
        self._generators, self._subject, self._advice = _generators_of(function), subject, advice
        self._states = [each.state() for each in self._generators]
        self._threads, self._line = _other_threads(), ("", 0)
        # Whether a random op on a server has just taken its seed from one of torch's generators.
        self._has_taken_seed = False
        # For each seed from another generator than the default one: that generator, and what it was seeded with.
        self.own_seeds: dict[int, tuple[Any, int]] = {}
        self._visits: Counter[tuple[str, int]] = Counter()

    def check(self) -> None:
        states, threads = [each.state() for each in self._generators], _other_threads()
        for each, now, before in zip(self._generators, states, self._states, strict=True):
            is_seed = type(now) is bytes and self._has_taken_seed
            # A loader's thread may draw from a global generator at any time.
            if now != before and not (is_seed or (each.is_global and _has_program_moved(self._threads, threads))):
                where = ' at "{}", line {}'.format(*self._line) if self._line[1] else ""
                raise InvalidArgument(
                    f"{self._subject} draws from {each.name}{where}, which would give the same numbers each time; "
                    f"{self._advice}"
                )
        self._states, self._has_taken_seed, self._threads = states, False, threads

    def around_seed(self, generator: Any, draw: Callable[[], int]) -> int:
        """Taking a seed is no local draw, and must not hide one on the same line."""
        # Activation checkpointing turns torch's generator back while it runs a part of the forward pass again.
        if is_checked := not is_in_backward():
            self.check()
        seed, self._has_taken_seed = draw(), True
        if is_checked:
            self.check()
        if generator is not None and generator is not sys.modules["torch"].default_generator:
            self.own_seeds[seed] = generator, generator.initial_seed()
        return seed

    def on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        return self._on_line if is_users(frame) and not is_in_backward() else None

    def _on_line(self, frame: FrameType, event: str, argument: Any) -> Any:
        if event == "exception":
            # An error on its way out must not be replaced by ours.
            frame.f_trace = None
            return None
        running = user_frame(frame.f_back) if event == "return" and frame.f_back else frame
        line = running.f_code.co_filename, running.f_lineno
        self._visits[self._line] += 1
        if min(self._visits[self._line], self._visits[line]) <= _CHECKED_VISITS:
            self.check()
        self._line = line
        return self._on_line


_watching: ContextVar[tuple[Draws, ...]] = ContextVar("gradwire_draws", default=())


def take_seed(generator: Any, draw: Callable[[], int]) -> int:
    """For a random op on a server. `generator` is one of torch's, or None for its default one."""
    for draws in _watching.get():
        draw = partial(draws.around_seed, generator, draw)
    return draw()


def is_seeded_anew(first: dict[int, tuple[Any, int]], second: dict[int, tuple[Any, int]]) -> bool:
    """From the `own_seeds` of two runs, whether the function makes or seeds a generator, and does not just draw on."""
    return bool(first and second) and (bool(first.keys() & second) or {*first.values()} != {*second.values()})


@contextmanager
def refusing_draws(function: Any, subject: str, advice: str) -> Iterator[Draws]:
    """For a block that calls `function`. Under a debugger or a coverage tool, it notices a draw only at the end."""
    draws, may_trace = Draws(function, subject, advice), sys.gettrace() is None
    token = _watching.set((*_watching.get(), draws))
    try:
        if may_trace:
            sys.settrace(draws.on_call)
        yield draws
    finally:
        if may_trace:
            sys.settrace(None)
        _watching.reset(token)
    draws.check()
