"""The one kind of value under pins, placeholders and Arrays: a cell, and a chain of views of it."""

from collections.abc import Callable, Iterator
from typing import Any, NoReturn, Self

from gradwire.graph import sites, strides, views
from gradwire.graph.indexing import read_key
from gradwire.graph.refs import Cell, Graph, Ref, current_trace, node_on
from gradwire.graph.values import Value
from gradwire.graph.views import View
from gradwire.local import numpy_library
from gradwire.local.operand import Kind, Operand, StandIn
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir.attributes import Params
from gradwire_protos.ir.program import Apply
from gradwire_protos.ir.spec import Shape, Spec, row_major
from gradwire_protos.ops import OPS

_DETACH = Apply(OPS["detach"], (), Params.of({}))
_REORDERING = frozenset(("permute", "transpose", "t", "diagonal", "expand"))
# Each write runs a chain both ways, so a loop that takes a view of the last turn's view must not grow it for ever.
_LONGEST_CHAIN = 8
# Bypasses the `__setattr__` of Arrays, which is Python code.
_set_attribute = object.__setattr__
_OWN_STATE = ("_cell", "_viewed", "_taken_at", "_kept")
_MAYBE_A_VIEW = (
    "an array was reshaped whose order in memory at home is not known here, so neither is whether the result is a "
    "view of it, and a write could be lost; write .copy() ahead of the reshape for a view, or after it for a copy"
)


class NotLocal(InvalidArgument, TypeError):
    """A value whose data is not here was used as if it were.

    Being a TypeError, it makes torch's operators give way to our reflected ones.
    """


class Symbolic(StandIn):
    # Among operands of several classes, the result has the class that ranks highest.
    _rank = 0
    # True of pins, which have no gradient.
    _is_constant = False
    # True where NumPy would have given a scalar, which an in-place operator replaces instead of changing it.
    _is_scalar = False
    _cell: Cell
    _views: tuple[View, ...] = ()
    # The cell's value when the views were last recorded, and what they gave.
    _viewed: tuple[Value, Value] | None = None
    # For Arrays: the code and the instruction that have taken this view, and what stands for it in the key of a call.
    _taken_at: object = None
    _form: object = None
    # Keeps what the views gave on the server.
    _kept: Ref | None = None
    # Whether one of the views has changed the order of the dims.
    _is_reordered = False

    @classmethod
    def _of(cls, cell: Cell, kind: Kind) -> Self:
        made = object.__new__(cls)
        made._cell, made._kind = cell, kind
        return made

    def _alias(self, kind: Kind) -> Self:
        """The same view of the same cell, as another kind of tensor."""
        made = self._of(self._cell, kind)
        vars(made).update(vars(self), _kind=kind, _form=None)
        return made

    def _maker(self) -> Callable[[Cell], Self]:
        """Makes the same view of another cell."""
        kind, attributes = type(self), {name: value for name, value in vars(self).items() if name not in _OWN_STATE}

        def make(cell: Cell) -> Any:
            made = object.__new__(kind)
            _set_attribute(made, "__dict__", {**attributes, "_cell": cell})
            return made

        return make

    @property
    def _spec(self) -> Spec:
        return self._views[-1].spec if self._views else self._cell.ref.value.spec

    @property
    def _graph(self) -> Graph:
        """The one that this value belongs to."""
        return self._cell.ref.graph

    def _ref(self) -> Ref:
        """The value that this stands for now."""
        base = self._cell.ref
        if not self._views:
            return base
        viewed = self._viewed
        ref = base.graph.revive(viewed[1]) if viewed and viewed[0] is base.value else None
        if ref is None:
            ref = views.through(base, self._views)[-1]
            self._viewed = (base.value, ref.value)
            if self._kept:
                self._kept = ref
        return ref

    def _apply(self, name: str, *operands: Any, **given: Any) -> Any:
        """Records an op, in the trace under way if there is one."""
        return (current_trace.get() or self._cell.ref.graph).apply(OPS[name], operands, given)

    def _view(self, name: str, **given: Any) -> Self:
        """Like `_apply` on this value alone, but the result shares its cell. Sparse values have no views."""
        base = self._cell.ref.value
        if base.spec.is_sparse:
            copied: Self = self._apply(name, self, **given)
            return copied
        return self._shared(name, given)

    def _shared(self, name: str, given: dict[str, Any]) -> Self:
        base = self._cell.ref.value
        source = self._ref()
        node = node_on(OPS[name], [source], given)
        (result,) = source.graph.record(node, [source], sites.caller())
        view = self._of(self._cell, self._kind)
        view._views, view._viewed = (*self._views, View(node, result.value.spec)), (base, result.value)
        if base.spec.is_sparse:
            self._cell.add_sharers(self, view)
        if len(view._views) > _LONGEST_CHAIN:
            view._views = strides.shortened(base.spec, self._cell_strides(), view._views)
        if self._is_reordered or name in _REORDERING:
            view._is_reordered = True
        if name != "detach" and (current_trace.get() or source.graph).is_without_gradients():
            return view._view("detach")
        return view

    def _cell_strides(self) -> Shape:
        """Those that the cell would have at home. If they are unknown, the ones that allow the fewest reshapes."""
        shape, own = self._cell.ref.value.spec.shape, self._cell.strides
        return strides.with_gaps(shape) if own == strides.UNKNOWN else own or row_major(shape)

    def _strides(self) -> Shape:
        """Those that it would have at home, or `strides.UNKNOWN`."""
        if self._cell.strides == strides.UNKNOWN:
            return strides.UNKNOWN
        return strides.through(self._cell.ref.value.spec, self._cell_strides(), self._views) or strides.UNKNOWN

    def _order(self) -> Shape | None:
        """The strides of a copy that keeps the order in memory, as NumPy's and torch's do. None is row-major."""
        if (self._cell.strides is None and not self._is_reordered) or self._spec.is_sparse:
            return None
        return strides.packed(self.shape, self._strides())

    def _copy(self) -> Self:
        """The same value in a cell of its own, which costs nothing until one of the two is written to."""
        made = self._of(Cell(self._ref()), self._kind)
        made._cell.strides = self._order()
        return made

    def _row_major_copy(self) -> Self:
        return self._of(Cell(self._ref()), self._kind)

    def _maybe_view(self, view: Self) -> Self:
        """For a view that might be a copy at home."""
        copied = view._row_major_copy()
        self._cell.may_alias(copied._cell, _MAYBE_A_VIEW)
        return copied

    def _reshape(self, shape: Any) -> Self:
        """A view where NumPy and torch would give one, and otherwise a copy."""
        view, base, own = self._view("reshape", shape=shape), self._cell.ref.value.spec, self._cell.strides
        if view._cell is not self._cell or (own is None and not self._views):
            return view
        if strides.through(base, self._cell_strides(), view._views) is not None:
            return view
        return self._maybe_view(view) if own == strides.UNKNOWN else view._row_major_copy()

    def _index(self, key: Any) -> Self:
        """Python's basic indexing, as a view."""
        sliced, shape = self._slice(key)
        return sliced if shape is None else sliced._view("reshape", shape=shape)

    def _slice(self, key: Any) -> tuple[Self, Shape | None]:
        """The elements that a basic index selects, and the shape to give them if it drops or adds dims."""
        starts, counts, steps, shape = read_key(key, self.shape)
        return self._view("slice", starts=starts, counts=counts, steps=steps), None if shape == counts else shape

    def _item_or_view(self, key: Any) -> Self:
        """NumPy copies a single element out of an array, where torch gives a view of it."""
        found = self._index(key)
        has_ellipsis = any(item is Ellipsis for item in (key if isinstance(key, tuple) else (key,)))
        is_item = not found.shape and not has_ellipsis and self._kind.home.library is numpy_library.LIBRARY
        return found._copy() if is_item else found

    def _assign(self, source: Any) -> None:
        """Writes a tensor or a number here, broadcast and cast to fit, so that every alias sees it."""
        graph, spec, chain = self._graph, self._spec, self._views
        if (current_trace.get() or graph) is not graph:
            raise InvalidArgument(
                "a traced function cannot write to a value from outside it; return the new value, or write to a copy"
            )
        if isinstance(source, Symbolic) and source._cell is self._cell and source._views == chain:
            # Python ends `x[i] += 1` by assigning the view that it has just written through.
            return
        is_number = isinstance(source, bool | int | float | complex)
        part = (graph.lift_number(source) if is_number else graph.lift(source))._ref()
        if spec.is_sparse:
            found = part.value.spec
            if not found.is_sparse or found.shape != spec.shape:
                raise InvalidArgument(f"{found} cannot be written to {spec}")
            part = part if found.dtype is spec.dtype else graph.op("to", part, dtype=spec.dtype)
        else:
            if part.value.spec != spec:
                whole = {"starts": (0,) * spec.ndim, "counts": spec.shape, "steps": (1,) * spec.ndim}
                old = self._ref() if graph.has_gradients else graph.op("full", shape=spec.shape, dtype=spec.dtype)
                part = graph.op("set_slice", old, part, **whole)
            if graph.is_without_gradients():
                chain = (*chain, View(_DETACH, spec))
            if graph.has_gradients and any(view.node.name == "detach" for view in chain):
                graph.written_as_data.add(self._cell)
        with graph.lock:
            self._cell.write(views.written(self._cell.ref, chain, part))

    def _to_operand(self) -> Operand:
        self._refuse("read")

    def _refuse(self, use: str, function: str = "") -> NoReturn:
        """`function` is the name of the library function that it was passed to, if it was."""
        raise NotLocal(self._graph.explain_no_data(self._cell.ref.value, use, function))

    @property
    def shape(self) -> Shape:
        return self._spec.shape

    @property
    def ndim(self) -> int:
        return self._spec.ndim

    @property
    def dtype(self) -> Any:
        """A torch type if this comes from a torch tensor, and otherwise a NumPy type."""
        return self._kind.home.library.native_type(self._spec.dtype)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self._spec}>"

    def __hash__(self) -> int:
        return id(self)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a 0-d tensor has no length")
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        return self._item_or_view(key)

    def __iter__(self) -> Iterator[Any]:
        return (self[position] for position in range(len(self)))
