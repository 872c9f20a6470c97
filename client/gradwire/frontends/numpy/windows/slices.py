"""Applies a function to the slices that a reduction runs over, as rows. Those of sliding windows go in batches."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from gradwire.frontends.numpy.core.primitives import apply, flattened, lift, make, reshaped
from gradwire.frontends.numpy.windows.sliding import Dim, windows_of
from gradwire.graph.refs import current_trace
from gradwire.graph.symbolic import Symbolic
from gradwire.transforms import loops
from gradwire.transforms.dispatch import refs_in
from gradwire.transforms.trace import Trace
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.spec import Shape, Spec, row_major

# Sorting this many values takes about 10 MB, and far longer than a turn of the server's loop costs.
_BATCH_VALUES = 2**18


def reduced_shape(shape: Shape, axes: Sequence[int], keepdims: bool) -> Shape:
    return tuple([1 if d in axes else length for d, length in enumerate(shape) if keepdims or d not in axes])


def as_rows(x: Symbolic, axes: Sequence[int]) -> Symbolic:
    """A matrix with a row for each slice along these axes."""
    order = [*[d for d in range(x.ndim) if d not in axes], *axes]
    shape = prod(reduced_shape(x.shape, axes, False)), prod([x.shape[d] for d in axes])
    return reshaped(x if order == sorted(order) else apply("permute", x, dims=order), shape)


def _offsets(source: Symbolic, dims: Sequence[Dim], first: int) -> Symbolic:
    """The positions in the flattened source that these dims run through."""
    found, units = make(source._graph, "full", shape=(1,), value=first, dtype=dtypes.INT64), row_major(source.shape)
    for axis, step, length in dims:
        along = apply("mul", make(source._graph, "arange", count=length), step * units[axis])
        found = flattened(apply("add", reshaped(found, (len(found), 1)), along))
    return found


def _looped(function: Callable[[Symbolic], Symbolic], items: Symbolic) -> Symbolic:
    """Stacks the function's result for each item, by one loop on the server."""
    outer, runtime = current_trace.get(), items._graph.runtime
    parent = outer if isinstance(outer, Trace) else None
    with Trace(runtime, type(items), parent).active() as trace:
        whole = trace.add_input(items)
        item = trace.add_variable(Spec(items._spec.dtype, items.shape[1:]), whole.placeholder)
        result = function(item.placeholder)
        ref = result._ref()
    body, inputs, places = trace.finish([ref], [item])
    turn = loops.Turn(body, places, [each.value.spec for each in inputs], (), [inputs.index(item)])
    program, located = loops.whole_loop(turn, len(items), {}, in_parts=False)
    operands = [whole if each is item else each for each in inputs]
    given = [each.outer for each in operands if each.outer] if parent else refs_in(runtime, operands)
    recorder = parent or runtime
    stacked: Symbolic = recorder.wrap(recorder.inline(program, given, located)[0], result._kind, type(result))
    return stacked


def map_rows(function: Callable[[Symbolic], Symbolic], x: Symbolic, axes: Sequence[int]) -> Symbolic:
    """`function(as_rows(x, axes))`, for a function that treats each row by itself."""
    windows = windows_of(x)
    if windows is None or prod(x.shape) <= _BATCH_VALUES:
        return function(as_rows(x, axes))
    source, starts, dims = windows
    first = sum(start * unit for start, unit in zip(starts, row_major(source.shape), strict=True))
    corners = _offsets(source, [dim for d, dim in enumerate(dims) if d not in axes], first)
    within, values = _offsets(source, [dims[d] for d in axes], 0), flattened(source)
    count, size = len(corners), max(_BATCH_VALUES // len(within), 1)
    # The last batch is filled up with the first row.
    batches = apply("reshape", apply("pad", corners, pad=(0, -count % size), value=first), shape=(-1, size, 1))
    found = _looped(lambda batch: function(apply("index", values, apply("add", batch, within))), batches)
    shape = (count, *found.shape[2:])
    found = apply("reshape", found, shape=(len(batches) * size, *shape[1:]))
    return apply("slice", found, starts=(0,) * len(shape), counts=shape, steps=(1,) * len(shape))


def product_of_windows(matmul: Callable[[Symbolic, Symbolic], Symbolic], x: Any, weights: Any) -> Symbolic | None:
    """`x @ weights`. None unless `x` is a view of windows, and `weights` a vector or a matrix that fits."""
    if not (isinstance(x, Symbolic) and windows_of(x)):
        return None
    lifted = lift(x._graph, weights)
    if lifted.ndim > 2 or lifted.shape[:1] != x.shape[-1:]:
        return None
    return reshaped(map_rows(lambda rows: matmul(rows, lifted), x, (x.ndim - 1,)), x.shape[:-1] + lifted.shape[1:])
