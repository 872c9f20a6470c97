"""Recording ops, and bringing their operands to the server and to one type."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from math import prod
from typing import Any

import numpy as np

from gradwire.graph.refs import Graph, current_trace
from gradwire.graph.symbolic import Symbolic
from gradwire.local import numpy_library
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.dtypes import DType
from gradwire_protos.ir.spec import Shape
from gradwire_protos.ops import OPS

# An Array, a placeholder, or anything local that NumPy can make an array of.
ArrayLike = Any

NUMBERS = (bool, int, float, complex)


# An Array or a placeholder, with NumPy's operators and methods.
Remote = Any


class Flattened(ABC):
    """The base of `array.flat`, by which it is recognised as an operand that is on the server already."""

    base: ArrayLike

    @abstractmethod
    def to_vector(self) -> Symbolic: ...


def find_graph(arguments: Iterable[Any]) -> Graph | None:
    for argument in arguments:
        if isinstance(argument, Symbolic):
            if not argument._is_constant:
                return argument._cell.ref.graph
        elif isinstance(argument, list | tuple) and (found := find_graph(argument)):
            return found
        elif Flattened in type(argument).__mro__:
            return find_graph([argument.base])
    return None


def graph_of(arguments: Iterable[Any]) -> Graph:
    """The trace under way, or else the graph of the first argument that is on the server."""
    graph = current_trace.get() or find_graph(arguments)
    if graph is None:
        raise TypeError("none of the arguments lives on the server; remote.put or xp.asarray moves one there")
    return graph


def apply(name: str, *operands: ArrayLike, **attributes: Any) -> Symbolic:
    """Records one of the server's ops. These promote types as torch does, so NumPy's rules need a `cast` first."""
    result: Symbolic = graph_of(operands).apply(OPS[name], operands, attributes)
    return result


def make(graph: Graph, name: str, **attributes: Any) -> Symbolic:
    """Records an op that has no operands."""
    result: Symbolic = (current_trace.get() or graph).apply(OPS[name], (), attributes)
    return result


def lift(graph: Graph, x: ArrayLike) -> Symbolic:
    """Any array as a value on the server. A list that holds such values is stacked there."""
    if isinstance(x, Symbolic) and not x._is_constant:
        return x
    if isinstance(x, list | tuple) and find_graph(x):
        parts = in_common_type([lift(graph, each) for each in x])
        return apply("cat", *[reshaped(part, (1, *part.shape)) for part in parts])
    if Flattened in type(x).__mro__:
        return x.to_vector()
    # Equal local arrays share one snapshot, which a write must not change.
    return (current_trace.get() or graph).lift(x)._copy()


def lifted(*arguments: ArrayLike) -> list[Symbolic]:
    graph = graph_of(arguments)
    return [lift(graph, argument) for argument in arguments]


def array(x: ArrayLike) -> Symbolic:
    return x if isinstance(x, Symbolic) and not x._is_constant else lifted(x)[0]


def is_number(x: Any) -> bool:
    """A Python number adapts to the array beside it. A NumPy scalar has a type of its own."""
    return type(x) in NUMBERS


def numpy_type(dtype: DType) -> np.dtype[Any]:
    return numpy_library.LIBRARY.native_type(dtype)


def type_of(x: Symbolic) -> np.dtype[Any]:
    return numpy_type(x._spec.dtype)


def read_type(dtype: Any) -> DType:
    return dtype if isinstance(dtype, DType) else numpy_library.dtype_of(np.dtype(dtype))


def cast(x: Symbolic, dtype: Any) -> Symbolic:
    """`x` itself if it has the type already."""
    own = x._spec.dtype
    return x if own is dtype or own is read_type(dtype) else apply("to", x, dtype=read_type(dtype))


def floating(x: Symbolic) -> Symbolic:
    return x if x._spec.dtype.is_inexact else cast(x, dtypes.FLOAT64)


def in_common_type(arrays: list[Symbolic]) -> list[Symbolic]:
    dtype = np.result_type(*{type_of(x) for x in arrays})
    return [cast(x, dtype) for x in arrays]


def promoted(*arguments: ArrayLike, beside: ArrayLike = None) -> list[Remote]:
    """Arrays and numbers as arrays of NumPy's common type, on the server that they or `beside` are on."""
    graph = graph_of((*arguments, beside))
    given = [x if is_number(x) else lift(graph, x) for x in arguments]
    dtype = np.result_type(*[type_of(x) if isinstance(x, Symbolic) else x for x in given])
    return [cast(x, dtype) if isinstance(x, Symbolic) else lift(graph, np.asarray(x, dtype)) for x in given]


def as_result(x: Symbolic) -> Symbolic:
    """Marks a 0-d result as one of NumPy's scalars. They are immutable, so `+=` on one makes a new value."""
    if not x._spec.shape:
        x._is_scalar = True
    return x


def reshaped(x: Symbolic, shape: Shape) -> Symbolic:
    """For intermediate values: unlike NumPy's `reshape`, the result does not alias `x`."""
    return x if x.shape == shape else apply("reshape", x, shape=shape)


def flattened(x: Symbolic) -> Symbolic:
    return reshaped(x, (prod(x.shape),))


def arange(count: int, beside: Remote) -> Remote:
    return make(beside._graph, "arange", count=count)


def is_local(x: ArrayLike) -> bool:
    return not isinstance(x, Symbolic) and find_graph([x]) is None
