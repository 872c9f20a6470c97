"""A tensor on the server without its values: what it is like, which cells it has, and how to make one around others."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from gradwire.graph.refs import Cell
from gradwire.graph.symbolic import Symbolic
from gradwire.graph.values import Value
from gradwire.local import readers
from gradwire.runtime.runtime import Runtime

Make = Callable[[Sequence[Cell]], Any]


def form_of_value(value: Value) -> Hashable:
    """All that decides which ops are recorded on it."""
    return (value.spec, value.counted.count_distinct()) if value.counted else value.spec


class _OfArrays:
    """The device's front end has the same functions."""

    @staticmethod
    def taken_apart(x: Symbolic) -> tuple[Hashable, list[Cell]]:
        cell = x._cell
        return (form_of_value(cell.ref.value), x._views, x._kind, cell.strides, x._is_scalar), [cell]

    @staticmethod
    def maker(x: Symbolic) -> Make:
        make = x._maker()
        return lambda cells: make(cells[0])

    @staticmethod
    def symbolic(x: Symbolic) -> Symbolic:
        return x

    @staticmethod
    def copy(x: Symbolic) -> Symbolic:
        return x._copy()


def front_end_of(x: Any) -> Any:
    """None unless `x` is a tensor on a server."""
    if isinstance(x, Symbolic):
        return _OfArrays if isinstance(x._graph, Runtime) else None
    shells = getattr(readers.mover_of(x.__class__), "shells", None)
    return shells if shells and isinstance(x, shells.DeviceTensor) else None
