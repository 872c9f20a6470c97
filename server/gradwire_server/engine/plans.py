"""What the server remembers of programs: their routines for given specs, and those that clients name by hash."""

import threading
from contextlib import suppress

from cachetools import LRUCache

from gradwire_protos.ir.planning import plan
from gradwire_protos.ir.program import Apply, Program, Scan, program_of
from gradwire_protos.ir.spec import Spec
from gradwire_server.engine.compiler import compile_plan

# Both caches are measured in nodes, each of which takes about 1 KiB once planned.
_NODES = 40_000
_NODES_PER_ENTRY = 16
_NUMBERS_PER_NODE = 16
_CHARACTERS_PER_NODE = 256


def weight_of(program: Program) -> float:
    total = (program.arity + len(program.outputs)) / 2
    for node in program.nodes:
        own = len(repr(node.params)) / _CHARACTERS_PER_NODE if isinstance(node, Apply) else weight_of(node.program)
        if isinstance(node, Scan):
            own += weight_of(program_of(node.history)) if node.history else own
        total += 1 + own + (len(node.inputs) + node.result_count) / _NUMBERS_PER_NODE
    return total


class CompiledPlan:
    """All that follows from a program and the specs of its inputs."""

    def __init__(self, program: Program, specs: tuple[Spec, ...]) -> None:
        self.plan = plan(program, specs)
        self.routine = compile_plan(self.plan)


class Plans:
    def __init__(self) -> None:
        self.hits = self.misses = 0
        self._lock = threading.Lock()
        self._compiled: LRUCache[_Key, CompiledPlan] = LRUCache(
            _NODES, lambda compiled: _NODES_PER_ENTRY + weight_of(compiled.plan.program)
        )
        self._programs: LRUCache[tuple[bytes, bytes], Program] = LRUCache(
            _NODES, lambda program: _NODES_PER_ENTRY + weight_of(program)
        )

    def compile(self, program: Program, specs: tuple[Spec, ...]) -> CompiledPlan:
        key = _Key(program, specs)
        with self._lock:
            compiled = self._compiled.get(key)
            self.hits += compiled is not None
            self.misses += compiled is None
        if compiled is None:
            compiled = CompiledPlan(program, specs)
            # ValueError says that it outweighs the whole cache.
            with self._lock, suppress(ValueError):
                self._compiled[key] = compiled
        return compiled

    def count_hit(self) -> None:
        """For a caller that has kept what `compile` gave it."""
        with self._lock:
            self.hits += 1

    def programs_of(self, owner: bytes) -> "_OwnPrograms":
        return _OwnPrograms(self._programs, self._lock, owner)


class _Key:
    """Hashes its program once. The cache would do so four times for each look-up."""

    def __init__(self, program: Program, specs: tuple[Spec, ...]) -> None:
        self._parts = (program, specs)
        self._hash = hash(self._parts)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Key) and self._parts == other._parts


class _OwnPrograms:
    """A hash counts only for the owner that sent the program, so that nobody can learn what another runs."""

    def __init__(self, programs: LRUCache[tuple[bytes, bytes], Program], lock: threading.Lock, owner: bytes) -> None:
        self._programs = programs
        self._lock = lock
        self._owner = owner

    def get(self, program_hash: bytes) -> Program | None:
        with self._lock:
            return self._programs.get((self._owner, program_hash))

    def __setitem__(self, program_hash: bytes, program: Program) -> None:
        with self._lock, suppress(ValueError):
            self._programs[self._owner, program_hash] = program
