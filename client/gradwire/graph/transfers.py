"""Moves tensors to the server and back."""

import copy
from collections.abc import Callable
from typing import Any

from gradwire.containers import SparseContainer
from gradwire.graph.journal import Journal
from gradwire.graph.symbolic import Symbolic
from gradwire.local import readers, trees
from gradwire.local.results import to_caller
from gradwire_protos.errors import InvalidArgument

# Objects from these hold tensors, but none of the caller's data: a client, a generator's seed, a scheduler's optimizer.
_WITHOUT_DATA = ("gradwire.", "numpy.random", "torch.optim.lr_scheduler")


def put_array(journal: Journal, x: Any) -> Symbolic:
    """A snapshot of one tensor, in a cell of its own."""
    if isinstance(x, Symbolic) or (isinstance(x, SparseContainer) and x._is_symbolic()):
        return journal.lift(x)._copy()
    operand = readers.to_operand(x)
    return journal.wrap_local(journal.put(operand), operand, operand.kind)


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


def put(journal: Journal, tree: Any) -> Any:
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
            moved[id(leaf)] = put_array(journal, leaf)
    for mover, leaves in by_mover.items():
        moved.update(zip(map(id, leaves), mover.put(journal, leaves), strict=True))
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


def get(tree: Any) -> Any:
    """The same containers with local tensors, in one round trip for each client that they belong to."""
    by_journal: dict[Journal, dict[int, Symbolic]] = {}
    for leaf in trees.leaves(tree, is_leaf=_mover):
        for held in _held_by(leaf):
            if isinstance(held._recorder, Journal):
                by_journal.setdefault(held._recorder, {})[id(held)] = held
            elif held is leaf or not held._is_constant:
                held._refuse("read")
    found: dict[int, Any] = {}
    for journal, values in by_journal.items():
        results = journal.flusher.read([x._ref() for x in values.values()], [x._kind.home for x in values.values()])
        found |= {key: to_caller(result, x._kind) for (key, x), result in zip(values.items(), results, strict=True)}
    # What the copies of modules and optimizers share.
    memo: dict[int, Any] = {}

    def local_form(leaf: Any) -> Any:
        if isinstance(leaf, SparseContainer) and _held_by(leaf):
            copied = copy.copy(leaf)
            vars(copied).update({name: local_form(part) for name, part in vars(leaf).items()})
            return copied
        mover = _mover(leaf)
        return mover.local_form(leaf, found, memo) if mover else found.get(id(leaf), leaf)

    return trees.map_leaves(local_form, tree, is_leaf=_mover)
