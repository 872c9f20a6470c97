"""How many entries a sparse value has, also within a traced function, and whether SciPy's would have as many."""

import weakref

from gradwire.graph.refs import Graph, Ref, current_trace
from gradwire.graph.symbolic import NotLocal, Symbolic
from gradwire.graph.values import Count, Value
from gradwire.transforms import eager
from gradwire.transforms.trace import Trace
from gradwire_protos.errors import InvalidArgument

# For each trace with a gradient, the values whose zeros SciPy would have dropped.
_unpruned: weakref.WeakKeyDictionary[Graph, set[Value]] = weakref.WeakKeyDictionary()


def is_known(ref: Ref) -> bool:
    """Whether `count_distinct` has an answer as things are."""
    try:
        ref.count_distinct()
    except InvalidArgument:
        if not isinstance(ref.graph, Trace):
            raise
        return False
    return True


def counted(ref: Ref) -> Ref:
    """Makes the number of entries known within a traced function, for an op that needs it. May cost a round trip."""
    if isinstance(ref.graph, Trace) and not is_known(ref) and (outer := eager.on_server(ref)):
        ref.value.counted = Count(outer.count_distinct())
    return ref


def count_of(x: Symbolic) -> int:
    return counted(x._ref()).count_distinct()


def note_count(x: Symbolic, count: int) -> Symbolic:
    """Records how many entries a new value has, to spare a later round trip."""
    x._ref().value.counted = Count(count)
    return x


def unpruned(x: Symbolic) -> Symbolic:
    """Notes that `x` keeps stored zeros, for their gradient, which SciPy would have dropped here."""
    trace = current_trace.get()
    assert trace is not None
    x = trace.lift(x)
    _unpruned.setdefault(trace, set()).add(x._ref().value)
    return x


def _unpruned_behind(trace: Trace, value: Value) -> list[Ref]:
    """The `unpruned` values whose positions may have reached this one, as a sparse operand or as index arrays."""
    behind = {value}
    for record in reversed(trace._records):
        if record.node.name != "sparse.drop_zeros" and not behind.isdisjoint(record.results):
            behind.update(x for x in record.operands if x.spec.is_sparse or not x.spec.dtype.is_inexact)
    found = [trace.revive(each) for each in behind & _unpruned.get(trace, set())]
    for given in filter(None, map(trace.inputs.get, behind)):
        if given.outer and trace.parent:
            found += _unpruned_behind(trace.parent, given.outer.value)
    return found


def require_scipys_entries(x: Symbolic) -> None:
    """Refuses to show entries among which are zeros that SciPy would have dropped, since `nnz` would differ."""
    if not (isinstance(x._graph, Trace) and current_trace.get() and _unpruned):
        return
    suspects = _unpruned_behind(x._graph, x._ref().value)
    if not suspects:
        return
    pairs = [(ref, ref.graph.op("sparse.drop_zeros", ref)) for ref in map(eager.on_server, suspects) if ref]
    # The caller needs this count next, and its round trip brings the others along.
    counted(x._cell.ref)
    if len(pairs) < len(suspects) or any(rest.count_distinct() != ref.count_distinct() for ref, rest in pairs):
        raise NotLocal(
            "under a gradient this matrix keeps zeros that SciPy would have dropped from a sum or a product, "
            "so it may not have SciPy's entries; call eliminate_zeros() first"
        )
    for suspect in suspects:
        _unpruned[suspect.graph].discard(suspect.value)
