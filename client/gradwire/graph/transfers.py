"""Moves tensors to the server and back."""

from typing import Any

from gradwire.containers import SparseContainer
from gradwire.graph.journal import Journal
from gradwire.graph.symbolic import Symbolic
from gradwire.local import readers, trees
from gradwire.local.results import to_caller


def put_array(journal: Journal, x: Any) -> Symbolic:
    """A snapshot of one tensor, in a cell of its own."""
    if isinstance(x, Symbolic) or (isinstance(x, SparseContainer) and x._is_symbolic()):
        return journal.lift(x)._copy()
    operand = readers.to_operand(x)
    return journal.wrap(journal.put(operand), operand.kind)


def put(journal: Journal, tree: Any) -> Any:
    """The same containers with values on the server."""
    moved: dict[int, Any] = {}

    def put_leaf(leaf: Any) -> Any:
        if mover := readers.mover_of(leaf.__class__):
            return mover.put(journal, leaf, moved)
        return put_array(journal, leaf) if readers.is_tensor(leaf, tables=True) else leaf

    return trees.map_leaves(put_leaf, tree)


def _held_by(leaf: Any) -> list[Symbolic]:
    mover = readers.mover_of(leaf.__class__)
    return mover.held_by(leaf) if mover else [leaf] if isinstance(leaf, Symbolic) else []


def get(tree: Any) -> Any:
    """The same containers with local tensors, in one round trip for each client that they belong to."""
    by_journal: dict[Journal, dict[int, Symbolic]] = {}
    for leaf in trees.leaves(tree):
        for held in _held_by(leaf):
            if not isinstance(held._recorder, Journal):
                held._refuse("read")
            by_journal.setdefault(held._recorder, {})[id(held)] = held
    found: dict[int, Any] = {}
    for journal, values in by_journal.items():
        results = journal.flusher.read([x._ref() for x in values.values()], [x._kind.home for x in values.values()])
        found |= {key: to_caller(result, x._kind) for (key, x), result in zip(values.items(), results, strict=True)}

    def local_form(leaf: Any) -> Any:
        mover = readers.mover_of(leaf.__class__)
        return mover.local_form(leaf, found) if mover else found.get(id(leaf), leaf)

    return trees.map_leaves(local_form, tree)
