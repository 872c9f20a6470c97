"""Device tensors without their values. transforms/shells.py has the same functions for Arrays."""

from collections.abc import Hashable, Sequence
from typing import Any

import torch

from gradwire.frontends.torch.device import repeating
from gradwire.frontends.torch.device.entries import Entries, Part
from gradwire.frontends.torch.device.tensor import DeviceTensor, SparseTensor, wrap_sparse
from gradwire.graph.refs import Cell
from gradwire.graph.symbolic import Symbolic
from gradwire.transforms.shells import Make, form_of_value

__all__ = ["DeviceTensor", "copy", "maker", "symbolic", "taken_apart"]


def _listing(entries: Entries) -> list[DeviceTensor | None]:
    return [part.tensor() if part.is_made else None for part in entries.parts or ()]


def taken_apart(x: DeviceTensor) -> tuple[Hashable, list[Cell]]:
    if not isinstance(x, SparseTensor):
        return x._form or repeating.form_of(x), [x._held._cell]
    entries = x._held
    value, parts = entries._ref().value, _listing(entries)
    traits = entries._kind, entries.is_csc, entries.is_coalesced, entries.is_sorted
    forms = tuple([None if part is None else repeating.form_of(part) for part in parts])
    return (form_of_value(value), traits, forms), [entries._cell, *[x._held._cell for x in parts if x is not None]]


def maker(x: DeviceTensor) -> Make:
    """Call it before `taken_apart`, since it may have to list a sparse tensor's entries."""
    if not isinstance(x, SparseTensor):
        make = repeating.maker_of(x)
        return lambda cells: make(cells[0])
    entries = x._held
    entries._ref()
    is_listed = not entries.is_sorted or any(part is not None for part in _listing(entries))
    makers = [repeating.maker_of(part.tensor()) for part in entries.parts or ()] if is_listed else []
    kind, is_csc, is_coalesced, is_sorted = entries._kind, entries.is_csc, entries.is_coalesced, entries.is_sorted

    def make_sparse(cells: Sequence[Cell]) -> SparseTensor:
        made = Entries._of(cells[0], kind)
        made.is_csc, made.is_coalesced = is_csc, is_coalesced
        if makers:
            made.list_in([Part.of(make(x)) for make, x in zip(makers, cells[1:], strict=True)], is_sorted=is_sorted)
        return wrap_sparse(made)

    return make_sparse


def symbolic(x: DeviceTensor) -> Symbolic:
    return x._held


def copy(x: DeviceTensor) -> Any:
    with torch.no_grad():
        return x.clone()
