"""Notices draws from local random generators and iterators, which a function that is traced once would repeat."""

import sys
import threading
import traceback
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from types import CodeType, FrameType
from typing import Any

from gradwire.callers import is_pythons, is_users, package_of
from gradwire.local.generators import Generator, generators_of_call, generators_of_frame, global_generators
from gradwire.local.torch_modes import is_in_backward
from gradwire_protos.errors import InvalidArgument

# A check costs as much as a few ops, so a line in a loop is followed by one only so often.
_CHECKED_VISITS = 4
_IMPORT, _NEW_RANDOM = "_load_unlocked", "Random.__init__"
# The functions of Python's own whose calls matter. NumPy seeds an unseeded generator through `getrandbits`.
_NOTED = frozenset((_IMPORT, _NEW_RANDOM, "SystemRandom.getrandbits", "SystemRandom.random"))


def _other_threads() -> set[tuple[FrameType, int]]:
    """Where each of them is."""
    return {(top, top.f_lasti) for thread, top in sys._current_frames().items() if thread != threading.get_ident()}


def _has_program_moved(before: set[tuple[FrameType, int]], now: set[tuple[FrameType, int]]) -> bool:
    """Whether another thread has moved that the program has started, and not gradwire or gRPC."""
    stacks = [[frame for frame, _ in traceback.walk_stack(top) if not is_pythons(frame)] for top, _ in before ^ now]
    return any(stack and is_users(stack[-1]) for stack in stacks)


def _callers(frame: FrameType) -> Iterator[FrameType]:
    while outer := frame.f_back:
        yield (frame := outer)


def _takes_system_entropy(frame: FrameType) -> bool:
    if frame.f_code.co_qualname == _NEW_RANDOM:
        return is_users(next(_callers(frame))) and frame.f_locals.get("x", 0) is None
    # gradwire's own draws, such as the jitter of a retry, reach no result.
    return package_of(next(each for each in _callers(frame) if not is_pythons(each))) != "gradwire"


class Draws:
    """Compares the generators' states before and after each of the program's own lines.

    Its trace functions only take note, and never raise. They also run within finalizers and the collector's callbacks,
    where Python drops an error, and 3.11 may then call the trace function that it has just freed.
    """

    def __init__(self, generators: Iterable[Generator]) -> None:
        self._states: dict[int, tuple[Generator, object]] = {}
        self._watch(generators)
        self._threads, self._line = _other_threads(), ("", 0)
        self._searched: dict[int, CodeType] = {}
        self._visits: Counter[tuple[str, int]] = Counter()
        # While it is paused, generators may move for other reasons than the function's draws.
        self._is_paused = False
        # Whether a random op on a server has just taken its seed from one of torch's generators.
        self._has_taken_seed = False
        # For each seed from another generator than the default one: that generator, and what it was seeded with.
        self.own_seeds: dict[int, tuple[Any, int]] = {}
        # The source and the line of the first draw.
        self.first: str | None = None
        # The same for the first item from an iterator that is older than the call.
        self.first_item: str | None = None

    @property
    def code_run(self) -> Collection[CodeType]:
        """That of the program's own functions which have been called so far."""
        # A copy, since a finalizer or a callback of the collector can add to it at any moment.
        return list(self._searched.values())

    def _watch(self, generators: Iterable[Generator]) -> None:
        for each in generators:
            if id(each.source) not in self._states:
                self._states[id(each.source)] = each, each.state()

    def _located(self, source: str) -> str:
        return source + (' at "{}", line {}'.format(*self._line) if self._line[1] else "")

    def _note(self, source: str) -> None:
        self.first = self.first or self._located(source)

    def check(self) -> None:
        states = {key: (each, each.state()) for key, (each, _) in self._states.items()}
        threads = _other_threads()
        for key, (each, now) in states.items():
            is_draw = now != self._states[key][1] and not (type(now) is bytes and self._has_taken_seed)
            if not is_draw or (each.may_be_shared and _has_program_moved(self._threads, threads)):
                continue
            if each.is_iterator:
                self.first_item = self.first_item or self._located(each.name)
            else:
                self._note(each.name)
        self._states, self._has_taken_seed, self._threads = states, False, threads

    def around_seed(self, generator: Any, draw: Callable[[], int]) -> int:
        """Taking a seed is no local draw, and must not hide one on the same line."""
        was_paused, self._is_paused = self._is_paused, True
        try:
            # Activation checkpointing turns torch's generator back while it runs a part of the forward pass again.
            if is_checked := not is_in_backward():
                self.check()
            seed, self._has_taken_seed = draw(), True
            if is_checked:
                self.check()
        finally:
            self._is_paused = was_paused
        if generator is not None and generator is not sys.modules["torch"].default_generator:
            self.own_seeds[seed] = generator, generator.initial_seed()
        return seed

    def on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        is_programs = is_users(frame)
        if not (is_programs or frame.f_code.co_qualname in _NOTED) or self._is_paused or self.first or is_in_backward():
            return None
        if not is_programs and frame.f_code.co_qualname == _IMPORT:
            self.check()
            self._is_paused = True
            return self._on_import
        if not is_programs:
            if _takes_system_entropy(frame):
                self._note("a generator that the system seeds")
            return None
        if id(frame.f_code) not in self._searched:
            self._searched[id(frame.f_code)] = frame.f_code
            self._watch(generators_of_frame(frame))
        return self._on_line

    def _on_import(self, frame: FrameType, event: str, argument: Any) -> Any:
        """A module's first import happens once at home too, so its draws are no fault. It may be torch's."""
        if event == "return":
            self._states = {key: (each, each.state()) for key, (each, _) in self._states.items()}
            self._watch(global_generators())
            self._is_paused = False
        return self._on_import

    def _on_line(self, frame: FrameType, event: str, argument: Any) -> Any:
        running = next(filter(is_users, _callers(frame)), frame) if event == "return" else frame
        line = running.f_code.co_filename, running.f_lineno
        self._visits[self._line] += 1
        if not self.first and min(self._visits[self._line], self._visits[line]) <= _CHECKED_VISITS:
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
def refusing_draws(function: Any, arguments: Iterable[Any], subject: str, advice: str) -> Iterator[Draws]:
    """For a block that calls `function`. Under a debugger or a coverage tool, it notices less, and names no line."""
    draws, may_trace = Draws(generators_of_call(function, arguments)), sys.gettrace() is None
    token = _watching.set((*_watching.get(), draws))
    # Held here, so that it is not freed while in use if Ctrl-C lands in it.
    on_call = draws.on_call
    try:
        if may_trace:
            sys.settrace(on_call)
        yield draws
    finally:
        if may_trace:
            sys.settrace(None)
        _watching.reset(token)
    draws.check()
    if draws.first:
        raise InvalidArgument(
            f"{subject} draws from {draws.first}, which would give the same numbers each time; {advice}"
        )
