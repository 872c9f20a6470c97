"""The two forms of a sparse tensor's entries, each of which is made from the other on demand.

torch lists the entries in dense tensors of indices and values, here called parts. They may be in any order, may repeat
a position, and can be written to by the caller. The server computes on one value, which is sorted and coalesced.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import torch

from gradwire.graph.refs import Cell, Ref
from gradwire.graph.symbolic import Symbolic


class Part:
    """The indices or the values, as a dense device tensor that is made at its first use."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self._make: Callable[[], Any] | None = make
        self._tensor: Any = None
        self._replacements = 0

    @classmethod
    def of(cls, tensor: Any) -> "Part":
        """A part that is an alias of `tensor`."""
        part = cls(tensor._alias)
        part.tensor()
        return part

    def tensor(self) -> Any:
        if make := self._make:
            self._tensor, self._make = make(), None
        return self._tensor

    @property
    def is_made(self) -> bool:
        return self._make is None

    @property
    def version(self) -> tuple[int, int]:
        return self._replacements, 0 if self._make else self._tensor._held._cell.version

    @property
    def is_valid(self) -> bool:
        """Whether it has been made, and has not failed."""
        return not (self._make or self._tensor._held._cell.ref.value.error)

    def copy(self) -> "Part":
        return Part(self._make) if self._make else Part.of(self._tensor._cloned())

    def overwrite(self, source: "Part") -> None:
        """Writes in place if the caller may hold the tensor and the shapes match, and otherwise replaces it."""
        if not self._make and self._tensor._spec == source.tensor()._spec:
            self._tensor.assign(source.tensor())
        else:
            self._make, self._tensor = source._make, source._tensor
            self._replacements += 1


class Entries(Symbolic):
    """A sparse tensor's cell and parts. The cell holds the sorted value, and is reassembled after a write to a part."""

    # The server has no CSC, so the value of such a tensor is the same matrix as CSR.
    is_csc = False
    # torch's flag, which only COO has.
    is_coalesced = True
    # Whether the parts are sure to be in the sorted order, so that they follow from the value.
    is_sorted = True
    # The indices, and last the values. None until something asks for them.
    _parts: Sequence[Part] | None = None
    _versions: Sequence[tuple[int, int]] = ()
    # The cell's version when it last held what the parts do.
    _listed_version = 0

    @property
    def parts(self) -> Sequence[Part] | None:
        # The rollback of a failed update restores the cell but not the parts, which are then dropped and made anew.
        if self._parts and self._listed_version != self._cell.version and not self._parts[-1].is_valid:
            self.list_in(None, is_sorted=True)
        return self._parts

    def list_in(self, parts: Sequence[Part] | None, *, is_sorted: bool) -> None:
        """Sets the parts, which must hold the same entries as the cell."""
        self._parts, self.is_sorted, self._listed_version = parts, is_sorted, self._cell.version
        self._versions = [part.version for part in parts or ()]

    def in_cell(self, cell: Cell) -> "Entries":
        """The same parts and flags around another cell, which must hold the same value."""
        made, parts = self._alias(self._kind), self.parts
        made._cell = cell
        made.list_in(parts, is_sorted=self.is_sorted)
        return made

    def _ref(self) -> Ref:
        if self.parts is not None:
            with self._graph.lock:
                if (versions := [part.version for part in self.parts]) != self._versions:
                    self.assemble(has_same_index=versions[:-1] == self._versions[:-1])
        return self._cell.ref

    def assemble(self, *, has_same_index: bool) -> None:
        assert self.parts is not None
        runtime, old, shape = self._graph, self._cell.ref.value, self.shape
        tensors = [part.tensor() for part in self.parts]
        refs = [x._held._ref() for x in tensors]
        if len(refs) == 2:
            ref = runtime.op("coo", *refs, shape=shape)
        else:
            flat = [runtime.op("reshape", x, shape=(prod(x.value.spec.shape),)) if len(shape) > 2 else x for x in refs]
            ref = runtime.op("csr", *flat, shape=(*shape[:-2], shape[-1], shape[-2]) if self.is_csc else shape)
            ref = runtime.op("transpose", ref, dim0=-2, dim1=-1) if self.is_csc else ref
        if has_same_index:
            ref.value.counted = old.counted
        self._cell.write(ref, is_update=False)
        self.list_in(self.parts, is_sorted=self.is_sorted and has_same_index)

    @property
    def layout(self) -> torch.layout:
        return torch.sparse_csc if self.is_csc else getattr(torch, f"sparse_{self._spec.layout.name.lower()}")
