"""Calls of NumPy's ufuncs. NumPy itself says which types a call computes in, so the promotion is exactly its own."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from math import inf
from typing import Any, NamedTuple

import numpy as np

from gradwire.frontends.numpy.core import fast_path
from gradwire.frontends.numpy.core.primitives import (
    NUMBERS,
    ArrayLike,
    as_result,
    cast,
    graph_of,
    lift,
    numpy_type,
    read_type,
)
from gradwire.frontends.numpy.ufuncs import floats, unsigned
from gradwire.frontends.numpy.ufuncs.lowerings import COMPARISONS, LOWERINGS, OP_NAMES, Lowering
from gradwire.frontends.numpy.windows import slices
from gradwire.graph.symbolic import Symbolic
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.dtypes import Category, DType
from gradwire_protos.ir.program import Apply


class _Loop(NamedTuple):
    """How a ufunc is computed for operands of given types."""

    operands: tuple[DType, ...]
    result: DType
    lowering: Lowering
    # Set where the lowering is this one node.
    node: Apply | None
    # Makes a number fit the operands' type. None where a number has to become an array instead.
    convert: Callable[[Any], Any] | None


@cache
def _range_of(dtype: DType) -> range:
    bounds = np.iinfo(dtype.storage)
    return range(bounds.min, bounds.max + 1)


def _is_beyond(number: Any, dtype: DType) -> bool:
    return dtype.category is Category.INTEGER and int(number) not in _range_of(dtype)


def _integer_within(dtype: DType, number: Any) -> int:
    if _is_beyond(number, dtype):
        raise OverflowError(f"the Python integer {number} is out of bounds for {dtype}")
    return int(number)


def _converter(name: str, dtype: DType) -> Callable[[Any], Any] | None:
    if dtype in (dtypes.UINT64, dtypes.FLOAT16) or name == "matmul" or name in floats.LOWERINGS:
        return None
    return partial(_integer_within, dtype) if dtype.category is Category.INTEGER else NUMBERS[dtype.category]


@lru_cache(4096)
def _loop_for(
    ufunc: np.ufunc, given: tuple[Any, ...], wanted: DType | None = None, casting: Any = "same_kind"
) -> _Loop:
    """`given` has a type of ours for each array, and Python's own for each number. `wanted` is that of the result."""
    name = ufunc.__name__
    known = (numpy_type(x) if isinstance(x, DType) else np.dtype(bool) if x is bool else x for x in given)
    signature = (*[None] * len(given), None if wanted is None else numpy_type(wanted))
    *operands, result = map(read_type, ufunc.resolve_dtypes((*known, None), signature=signature, casting=casting))
    if set(operands) == {dtypes.UINT64}:
        return _Loop(tuple(operands), result, partial(unsigned.lower, name), None, None)
    node = fast_path.node_of(OP_NAMES[name]) if name in OP_NAMES else None
    return _Loop(tuple(operands), result, LOWERINGS[name], node, _converter(name, operands[0]))


def is_known(ufunc: Any) -> bool:
    return ufunc.__name__ in LOWERINGS and getattr(np, ufunc.__name__, None) is ufunc


def call(ufunc: np.ufunc, *arguments: ArrayLike) -> Symbolic:
    """Most calls are one node on dense Arrays of one type and numbers that fit it, so those take a fast path."""
    if ufunc is np.matmul:
        product = slices.product_of_windows(partial(call_with_options, ufunc), *arguments)
        if product is not None:
            return as_result(product)
    if runtime := fast_path.runtime_for(arguments):
        given: tuple[Any, ...] = tuple([kind if (kind := type(x)) in NUMBERS else x._spec.dtype for x in arguments])
        loop = _loop_for(ufunc, given)
        if loop.node and loop.operands == given:
            return as_result(cast(fast_path.record(runtime, loop.node, arguments), loop.result))
        if loop.node and loop.convert and (operands := _with_numbers_converted(loop, arguments)):
            return as_result(cast(fast_path.record(runtime, loop.node, operands), loop.result))
    return call_with_options(ufunc, *arguments)


def _with_numbers_converted(loop: _Loop, arguments: Sequence[ArrayLike]) -> list[Any] | None:
    """None if that is not enough: an array has to be converted too, or a number is out of range."""
    assert loop.convert
    dtype, operands = loop.operands[0], []
    for x in arguments:
        if type(x) in NUMBERS and not _is_beyond(x, dtype):
            operands.append(loop.convert(x))
        elif type(x) not in NUMBERS and x._spec.dtype is dtype:
            operands.append(x)
        else:
            return None
    return operands


def call_with_options(
    ufunc: np.ufunc, *arguments: ArrayLike, dtype: Any = None, casting: Any = "same_kind"
) -> Symbolic:
    graph = graph_of(arguments)
    operands = list(arguments)
    given: list[Any] = []
    has_array = False
    for position, x in enumerate(arguments):
        if type(x) in NUMBERS:
            given.append(type(x))
        elif isinstance(x, np.generic):
            given.append(read_type(x.dtype))
        else:
            operands[position] = x = lift(graph, x)
            has_array = True
            given.append(x._spec.dtype)
    loop = _loop_for(ufunc, tuple(given), None if dtype is None else read_type(dtype), casting)
    for position, (x, wanted) in enumerate(zip(operands, loop.operands, strict=True)):
        if isinstance(x, Symbolic):
            if given[position] is not wanted:
                operands[position] = cast(x, wanted)
        elif ufunc.__name__ in COMPARISONS and _is_beyond(x, wanted):
            # All values of the type lie on one side of such a number, as they do of an infinity.
            return call(ufunc, *[(inf if x > 0 else -inf) if each is x else each for each in arguments])
        elif loop.convert and has_array:
            operands[position] = loop.convert(x)
        else:
            operands[position] = lift(graph, np.asarray(x, numpy_type(wanted)))
    return as_result(cast(loop.lowering(*operands), loop.result))
