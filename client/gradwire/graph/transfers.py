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


def get(tree: Any) -> Any:
    """The same containers with local tensors, in one round trip for each client that they belong to."""
    by_journal: dict[Journal, dict[int, Symbolic]] = {}
    for leaf in trees.leaves(tree):
        if isinstance(leaf, Symbolic):
            if not isinstance(leaf._recorder, Journal):
                leaf._refuse("read")
            by_journal.setdefault(leaf._recorder, {})[id(leaf)] = leaf
    found: dict[int, Any] = {}
    for journal, values in by_journal.items():
        results = journal.read([x._ref() for x in values.values()], [x._kind.home for x in values.values()])
        found |= {key: to_caller(result, x._kind) for (key, x), result in zip(values.items(), results, strict=True)}
    return trees.map_leaves(lambda leaf: found.get(id(leaf), leaf), tree)
