"""What the functions in this folder share: reading their arguments, and checking data without waiting for it."""

from typing import Any

import numpy as np

from gradwire.frontends.numpy.core.primitives import (
    ArrayLike,
    Remote,
    apply,
    as_result,
    find_graph,
    is_local,
    lift,
    lifted,
)
from gradwire.frontends.numpy.standard import creation, subscripts
from gradwire.graph.refs import current_trace
from gradwire.graph.symbolic import Symbolic
from gradwire.local.array_likes import as_array
from gradwire.runtime import transfers
from gradwire.transforms import eager
from gradwire_protos.errors import InvalidArgument


def unmoved(x: ArrayLike) -> ArrayLike:
    """As a local array if it is local, so that checks of its values need no round trip. Otherwise, as an Array."""
    return as_array(x) if is_local(x) else lifted(x)[0]


def arrays(*arguments: ArrayLike, beside: Any = None) -> list[Remote]:
    """As arrays on the server that they or `beside` are on. None stays None."""
    graph = current_trace.get() or find_graph([*arguments, beside])
    assert graph
    return [None if x is None else lift(graph, as_array(x) if is_local(x) else x) for x in arguments]


def moved(x: ArrayLike, beside: Remote) -> Remote:
    return arrays(x, beside=beside)[0]


def converted(values: ArrayLike, dtype: Any, beside: Remote) -> Remote:
    """As `np.asarray(values, dtype)`, which refuses a Python number that the type cannot hold."""
    return moved(creation.from_python(values, dtype) if is_local(values) else values, beside).astype(dtype, copy=False)


def integers(x: ArrayLike) -> ArrayLike:
    """Indices as int64. Local ones stay local."""
    return subscripts.as_index_array(x).astype(np.int64, copy=False)


def zeros(shape: Any, dtype: Any, beside: Remote) -> Remote:
    return creation.zeros(shape, dtype, device=beside.device)


def scalar_if_0d(x: Remote) -> Remote:
    return as_result(x._copy())


def checked(x: ArrayLike, holds: ArrayLike, rule: str) -> Any:
    """`x`, unless part of `holds` is false. If that is on the server, the error comes when a result is read."""
    if isinstance(holds, Symbolic):
        return apply("checked", moved(x, holds), holds, rule=rule)
    if not np.all(holds):
        raise InvalidArgument(f"the data breaks the rule {rule!r}")
    return x


def fetched(*values: Any) -> list[Any]:
    """Small values that decide a shape, for one round trip. A traced function computes each of them ahead."""
    if current_trace.get():
        return [x if is_local(x) else eager.computed(x, transfers.get)[()] for x in values]
    found = transfers.get(values)
    return [x if is_local(x) else own[()] for x, own in zip(values, found, strict=True)]


def cycled(values: Remote, count: int) -> Remote:
    """A vector of this length, for which the values start again as often as it takes."""
    values = values.ravel()
    return (values if len(values) >= count else np.tile(values, -(-count // len(values))))[:count]


def part(x: Remote, axis: int, start: int | None, stop: int | None) -> Remote:
    return x[(*[slice(None)] * axis, slice(start, stop))]
