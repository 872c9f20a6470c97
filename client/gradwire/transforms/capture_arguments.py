"""The arguments of one call of a captured function: their signature, and the cells of their tensors."""

import weakref
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from gradwire.graph.refs import Cell
from gradwire.local import readers, trees
from gradwire.local.labelled import stand_in_within
from gradwire.runtime.runtime import Runtime
from gradwire.transforms.recordings import Name
from gradwire.transforms.shells import front_end_of
from gradwire_protos.errors import InvalidArgument

_SLICES = frozenset(("slice", "as_strided"))


def _counts_by_identity(kind: Any) -> bool:
    return kind.__eq__ is object.__eq__ and kind.__hash__ is object.__hash__ and bool(kind.__weakrefoffset__)


class CaptureArguments:
    """A slice stands as a copy, which costs nothing, so that slices at all positions share one recording."""

    def __init__(self, runtime: Runtime, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self.tensors: list[Any] = []
        self.cells: dict[Name, Any] = {}
        # Why the function has to run each time, if it does.
        self.obstacle: str | None = None
        # For the cell of each copy, that of the slice.
        self.sliced: dict[Cell, Cell] = {}
        # The plain arguments that count by their identity, such as a method's own object.
        self.objects: list[Any] = []
        self._runtime, self._given = runtime, (args, kwargs)
        self._copies: dict[int, Any] = {}
        self._form: list[Any] = []
        self._read(args)
        self._read(kwargs)
        cells = list(self.cells.values())
        self.signature = (*self._form, *map(cells.index, cells), *map(cells.__contains__, self.sliced.values()))

    def _read(self, x: Any) -> None:
        if type(x) not in (tuple, dict) and (front_end := front_end_of(x)):
            self._read_tensor(x, front_end)
        elif (parts := trees.branches(x)) is not None:
            self._form.append((type(x), *parts))
            for part in parts.values():
                self._read(part)
        elif isinstance(x, slice | float | complex | np.generic):
            self._form.append((type(x), repr(x)))
        elif stand_in_within(x) is not None:
            raise InvalidArgument(f"a captured function does not look inside a {type(x).__name__}; pass its .data")
        elif readers.is_tensor(x) and not getattr(x, "_is_constant", False):
            raise InvalidArgument(f"a captured function takes values on the server; remote.put this {type(x).__name__}")
        elif _counts_by_identity(type(x)):
            # It may hold a batch, which the signature must not keep on the server.
            self.objects.append(x)
            self._form.append(weakref.ref(x))
        elif isinstance(x, Hashable):
            # A pin's `==` is an op, so it counts by its identity.
            self._form.append((type(x), id(x) if readers.is_tensor(x) else None, x))
        else:
            raise InvalidArgument(
                f"a plain argument of a captured function must be hashable, unlike a {type(x).__name__}"
            )

    def _read_tensor(self, x: Any, front_end: Any) -> None:
        held = front_end.symbolic(x)
        self._runtime.own(held._cell.ref)
        if getattr(x, "requires_grad", False):
            if getattr(x, "_is_param", False):
                # It is followed as a closed-over one is, which also keeps its id from being used again.
                self._form.append(id(x))
            else:
                self.obstacle = "an argument that is no parameter requires a gradient"
            return
        if is_slice := any(view.node.name in _SLICES for view in held._views):
            if id(x) not in self._copies:
                self._copies[id(x)] = front_end.copy(x)
            x = self._copies[id(x)]
            self.sliced[front_end.symbolic(x)._cell] = held._cell
        form, cells = front_end.taken_apart(x)
        self._form.append((form, is_slice))
        self.cells.update({("argument", len(self.tensors), at): cell for at, cell in enumerate(cells)})
        self.tensors.append(x)

    def with_copies(self) -> Any:
        """The `args` and `kwargs` for a run that is recorded."""
        return trees.map_leaves(lambda x: self._copies.get(id(x), x), self._given) if self._copies else self._given
