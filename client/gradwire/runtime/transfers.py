"""Moves tensors to the server and back."""

import copy
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

from gradwire.containers import SparseContainer, to_caller
from gradwire.graph import strides
from gradwire.graph.symbolic import Symbolic
from gradwire.local import dense, readers, trees
from gradwire.local.library import Home
from gradwire.local.operand import Operand
from gradwire.runtime import spill
from gradwire.runtime.backlog import Request
from gradwire.runtime.runtime import Runtime
from gradwire.transport.interrupts import release_stranded_locks
from gradwire.transport.worker import latch
from gradwire_protos.errors import Error, InvalidArgument, LimitExceeded

# Objects from these hold tensors, but none of the caller's data: a client, a generator's seed, a scheduler's optimizer.
_WITHOUT_DATA = ("gradwire.", "numpy.random", "torch.optim.lr_scheduler")


def put_array(runtime: Runtime, x: Any) -> Symbolic:
    """A snapshot of one tensor, in a cell of its own."""
    if isinstance(x, Symbolic) or (isinstance(x, SparseContainer) and x._is_symbolic()):
        return runtime.lift(x)._copy()
    operand = readers.to_operand(x)
    return runtime.wrap_local(runtime.put(operand), operand, operand.kind)


def _mover(x: Any) -> Any:
    return readers.mover_of(x.__class__)


def _refuse_holder(verb: str, leaf: Any, is_wanted: Callable[[Any], bool]) -> None:
    def is_opaque(x: Any) -> bool:
        return str(type(x).__module__).startswith(_WITHOUT_DATA) and not isinstance(x, SparseContainer)

    if trees.holds(leaf, is_wanted, is_opaque):
        own_way = ", or call its own .to()" if hasattr(type(leaf), "to") else ""
        raise InvalidArgument(
            f"{verb} cannot move the tensors in this {type(leaf).__name__}; pass them in a dict or a tuple{own_way}"
        )


def _is_local_tensor(x: Any) -> bool:
    return not _is_on_server(x) and readers.is_tensor(x)


def _is_on_server(x: Any) -> bool:
    return isinstance(x, Symbolic) or isinstance(getattr(x, "__dict__", {}).get("_held"), Symbolic)


def put(runtime: Runtime, tree: Any) -> Any:
    """The same containers with values on the server."""
    # By a leaf's id, so that one that occurs twice stays one.
    moved: dict[int, Any] = {}
    by_mover: dict[Any, list[Any]] = {}
    for leaf in trees.leaves(tree, is_leaf=_mover):
        if mover := _mover(leaf):
            by_mover.setdefault(mover, []).append(leaf)
        elif not readers.is_tensor(leaf, tables=True):
            _refuse_holder("put", leaf, _is_local_tensor)
        elif id(leaf) not in moved:
            moved[id(leaf)] = put_array(runtime, leaf)
    for mover, leaves in by_mover.items():
        moved.update(zip(map(id, leaves), mover.put(runtime, leaves), strict=True))
    return trees.map_leaves(lambda leaf: moved.get(id(leaf), leaf), tree, is_leaf=_mover)


def _held_by(leaf: Any) -> list[Symbolic]:
    if isinstance(leaf, Symbolic):
        return [leaf]
    if mover := _mover(leaf):
        held: list[Symbolic] = mover.held_by(leaf)
        return held
    if isinstance(leaf, SparseContainer):
        return [each for part in vars(leaf).values() if readers.is_tensor(part) for each in _held_by(part)]
    _refuse_holder("get", leaf, _is_on_server)
    return []


def _map_tensors(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same containers, modules and optimizers, with `function` of each tensor that is on the server."""
    # What the copies of modules and optimizers share.
    memo: dict[int, Any] = {}

    def mapped(leaf: Any) -> Any:
        if isinstance(leaf, SparseContainer) and _held_by(leaf):
            copied = copy.copy(leaf)
            vars(copied).update({name: mapped(part) for name, part in vars(leaf).items()})
            return copied
        if mover := _mover(leaf):
            return mover.map_tensors(function, leaf, memo)
        return function(leaf) if isinstance(leaf, Symbolic) and isinstance(leaf._graph, Runtime) else leaf

    return trees.map_leaves(mapped, tree, is_leaf=_mover)


def _is_view(x: Symbolic) -> bool:
    return strides.is_strided(x._cell.ref.value.spec, x._views)


def _viewed(base: Operand, view: Symbolic) -> Operand:
    values = strides.picked(dense.to_host(base.values), base.spec, view._views)
    return Operand(view._spec, view._kind.home.from_host(values.copy(), base.spec.dtype))


def _results_of(request: Request, homes: Sequence[Home]) -> list[Operand]:
    """Each value of a read that has succeeded, at its home."""
    found, unclaimed = [], set(request.downloads)
    for value, home in zip(request.values, homes, strict=True):
        data = request.data_of(value)
        # Each result owns its memory, so only the first use of a download can take that over.
        convert = home.from_host if value in unclaimed else home.copy_of
        unclaimed.discard(value)
        found.append(data.with_values(convert(spill.loaded(data.values), data.spec.dtype)))
    return found


class _Read:
    """Of the tensors in a tree, in one round trip for each client that they belong to.

    With `whole`, a view's base is downloaded in its place, and the view is taken at home.
    """

    def __init__(self, tree: Any, *, waits: bool, whole: bool = False) -> None:
        by_runtime: dict[Runtime, list[Symbolic]] = {}
        for leaf in trees.leaves(tree, is_leaf=_mover):
            for held in _held_by(leaf):
                if isinstance(held._graph, Runtime):
                    by_runtime.setdefault(held._graph, []).append(held)
                elif held is leaf or not held._is_constant:
                    held._refuse("read")
        self._tree, self._whole = tree, whole
        self.requests: dict[Runtime, tuple[Request, list[Symbolic]]] = {}
        for runtime, listed in by_runtime.items():
            values = list({id(x): x for x in listed}.values())
            refs = [x._cell.ref if whole and _is_view(x) else x._ref() for x in values]
            request = runtime.start_read(refs, [x._kind.home for x in values], waits=waits)
            self.requests[runtime] = request, values

    def result(self) -> Any:
        found: dict[int, Any] = {}
        for request, values in self.requests.values():
            results = _results_of(request, [x._kind.home for x in values])
            if self._whole:
                results = [_viewed(base, x) if _is_view(x) else base for x, base in zip(values, results, strict=True)]
            found |= {id(x): to_caller(result, x._kind) for x, result in zip(values, results, strict=True)}
        return _map_tensors(lambda x: found[id(x)] if id(x) in found else _mover(x).local_form(x, found), self._tree)


def get(tree: Any) -> Any:
    """The same containers with local tensors."""
    try:
        return _Read(tree, waits=True).result()
    except LimitExceeded:
        if not any(_is_view(held) for leaf in trees.leaves(tree, is_leaf=_mover) for held in _held_by(leaf)):
            raise
    # The server would have to copy a view, but it always has room to send a value as it is stored.
    return _Read(tree, waits=True, whole=True).result()


class _ReadFuture(Future[Any]):
    """Its result raises an error in the data as a read does: on the thread that asked, failed updates are undone."""

    def __init__(self) -> None:
        super().__init__()
        self.set_running_or_notify_cancel()
        self._asker = threading.get_ident()
        self._undo: Callable[[], None] | None = None
        self._resolved = resolved = latch()
        self.add_done_callback(lambda _: resolved.release())

    def resolve(self, read: _Read) -> None:
        try:
            for runtime, (request, _) in read.requests.items():
                request.done.acquire()
                if error := request.error or request.first_failure():
                    self._undo = None if request.error else partial(runtime.undo_failed_updates, error)
                    return self.set_exception(copy.copy(error))
            found = read.result()
        except Exception as failure:
            return self.set_exception(failure)
        self.set_result(found)

    def result(self, timeout: float | None = None) -> Any:
        try:
            if timeout is None and not self.done():
                # A Ctrl-C within `Condition.wait` can come out as a RuntimeError.
                with self._resolved:
                    pass
            return super().result(timeout)
        except BaseException as error:
            release_stranded_locks(error)
            if self._undo and isinstance(error, Error) and threading.get_ident() == self._asker:
                self._undo()
                self._undo = None
            raise


def get_async(runtime: Runtime, tree: Any) -> Future[Any]:
    # Copies cost nothing, and keep later writes, and later changes to the containers, out of the result.
    frozen = _map_tensors(lambda x: x._copy() if isinstance(x, Symbolic) else x.detach().clone(), tree)
    future = _ReadFuture()
    runtime.futures.post(partial(future.resolve, _Read(frozen, waits=False)))
    return future
