"""The `_foreach_*` ops that optimizers are made of. Each is one op of ours, and a few launches on a GPU."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from math import isfinite
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

from gradwire.frontends.torch.device.lowerings.table import composite, lowers
from gradwire.frontends.torch.device.recording import record, runtime_among
from gradwire.frontends.torch.device.tensor import DeviceTensor, view_of, wrap
from gradwire.graph.records import SPEC_OF
from gradwire.graph.refs import Cell, Ref

Tensors = Sequence[Tensor]

# The longest list in one op, all of whose operands must fit in one flush.
_MOST_TENSORS = 480
_CELL_OF = attrgetter("_held._cell")


def in_memory_order(rows: Sequence[Tensors]) -> list[list[Any]] | None:
    """The operands for each list, if one op can take them: floats of one type, with the same shapes in every list.

    Tensors that are all the same permutation of their storage, as with `channels_last`, are passed as that storage.
    """
    dtype = rows[0][0].dtype
    if not dtype.is_floating_point or any(len(row) != len(rows[0]) for row in rows):
        return None
    if plain := _plain_rows(rows):
        return plain
    columns = []
    for column in zip(*rows, strict=True):
        first: Any = column[0]
        if any(type(x) is not DeviceTensor or x.dtype is not dtype or x.shape != first.shape for x in column):
            return None
        columns.append([x._held._cell.ref for x in column] if _are_whole_storages(column) else column)
    return [list(row) for row in zip(*columns, strict=True)]


def _plain_rows(rows: Sequence[Sequence[Any]]) -> list[list[Ref]] | None:
    """The fast path, for tensors that are not views."""
    found = [[x._held._cell.ref for x in row if type(x) is DeviceTensor and not x._held._views] for row in rows]
    specs = list(map(SPEC_OF, found[0]))
    are_alike = all(list(map(SPEC_OF, row)) == specs for row in found[1:]) and len({x.dtype for x in specs}) == 1
    return found if are_alike and len(specs) == len(rows[0]) else None


def _are_whole_storages(tensors: Sequence[Any]) -> bool:
    """Whether each tensor is all of its storage, and all have the same order of dims."""
    views = tensors[0]._held._views
    is_whole = not views or (len(views) == 1 and views[0].node.name == "permute")
    return is_whole and all(x._held._views == views for x in tensors)


def write(target: Any, operand: Any, result: Ref) -> None:
    """`operand` is what `in_memory_order` gave for `target`. If that is its whole storage, so is the result."""
    if isinstance(operand, Ref):
        target._held._cell.write(result)
    else:
        target.assign(wrap(result))


def _new(like: Any, operand: Any, result: Ref) -> Tensor:
    return view_of(Cell(result), like._geometry) if isinstance(operand, Ref) and like._held._views else wrap(result)


def chunks(count: int) -> Iterator[slice]:
    return (slice(start, start + _MOST_TENSORS) for start in range(0, count, _MOST_TENSORS))


def _are_apart(lists: Sequence[Sequence[Any]]) -> bool:
    """Whether each tensor of the first list shares memory only with its own operands. Otherwise the order matters."""
    cells = [list(map(_CELL_OF, row)) for row in lists]
    written = dict(zip(cells[0], range(len(cells[0])), strict=True))
    if len(written) == len(cells[0]) and all(map(written.keys().isdisjoint, cells[1:])):
        return True
    return all(written.get(cell, position) == position for row in cells for position, cell in enumerate(row))


def _factors(last: Any, like: Tensor) -> list[Any] | None:
    """A number or a list of them as operands, if the tensors' type can hold them."""
    numbers = list(last) if type(last) in (list, tuple) else [last]
    largest = torch.finfo(like.dtype).max
    all_fit = all(type(x) in (int, float) and (abs(x) <= largest or not isfinite(x)) for x in numbers)
    return numbers if all_fit else None


def _foreach(function: str, in_place: bool, lists: Sequence[Tensors], last: Any = None) -> list[Tensor] | None:
    """`last` is a number, a list of them, or a tensor without dims. None means that one op cannot do it."""
    targets = lists[0]
    rows = in_memory_order(lists) if targets else None
    if rows is None or (in_place and not _are_apart(lists)):
        return None
    if isinstance(last, Tensor) and last.is_cpu and not last.ndim:
        last = last.tolist()
    factors = [] if last is None else [last] if isinstance(last, Tensor) else _factors(last, targets[0])
    is_per_tensor = type(last) in (list, tuple)
    if factors is None or (is_per_tensor and len(factors) != len(targets)):
        return None
    if isinstance(last, Tensor) and (function != "mul" or last.ndim or last.is_complex()):
        return None
    if is_per_tensor and factors[0] and factors.count(factors[0]) == len(factors):
        # Adam gives each parameter a step size of its own, and nearly always the same.
        factors, is_per_tensor = factors[:1], False
    runtime, results = runtime_among(targets), []
    for chunk in chunks(len(targets)):
        operands = [*chain.from_iterable([row[chunk] for row in rows]), *(factors[chunk] if is_per_tensor else factors)]
        results += record(runtime, "foreach", operands, {"function": function, "count": len(targets[chunk])})
    if not in_place:
        return list(map(_new, targets, rows[0], results))
    for written in zip(targets, rows[0], results, strict=True):
        write(*written)
    return []


def _lower_foreach(name: str, variants: Sequence[str], arguments: Callable[..., tuple[Any, ...]]) -> None:
    """`arguments` turns those of torch's op into a function of ours, its lists, and what follows them."""

    def lowering(one_by_one: Callable[..., Any], in_place: bool, *args: Any, **kwargs: Any) -> list[Tensor] | None:
        function, *rest = arguments(*args, **kwargs)
        found = _foreach(function, in_place, *rest) if function else None
        if found is None:
            found = one_by_one(*args, **kwargs)
        return None if in_place else found

    for variant in variants:
        for suffix in ("", "_"):
            full_name = f"_foreach_{name}{suffix}.{variant}"
            lowers(full_name)(partial(lowering, composite(full_name), bool(suffix)))


def _with_lists(function: str, *given: Any) -> tuple[Any, ...]:
    *lists, last = given
    is_list = isinstance(last, Sequence) and last and isinstance(last[0], Tensor)
    return (function, given) if is_list else (function, lists, last)


def _sum(function: str, x: Tensors, y: Any, *, alpha: Any = 1) -> tuple[Any, ...]:
    if alpha == 1:
        return _with_lists(function, x, y)
    return "add_scaled" if isinstance(y, Sequence) else None, (x, y), alpha if function == "add" else -alpha


def _combined(function: str, x: Tensors, y: Tensors, z: Tensors, value: Any = 1) -> tuple[Any, ...]:
    return function, (x, y, z), value


_BINARY = ("Scalar", "ScalarList", "List")
for _name in ("abs", "neg", "reciprocal", "rsqrt", "sign", "sqrt"):
    _lower_foreach(_name, ("default",), partial(lambda function, x: (function, (x,)), _name))
for _name, _function in {
    "maximum": "maximum",
    "minimum": "minimum",
    "clamp_min": "maximum",
    "clamp_max": "minimum",
}.items():
    _lower_foreach(_name, _BINARY, partial(_with_lists, _function))
for _name in ("mul", "div"):
    _lower_foreach(_name, (*_BINARY, "Tensor"), partial(_with_lists, _name))
for _name in ("addcmul", "addcdiv"):
    _lower_foreach(_name, ("Scalar", "ScalarList"), partial(_combined, _name))
_lower_foreach("add", (*_BINARY, "Tensor"), partial(_sum, "add"))
_lower_foreach("sub", _BINARY, partial(_sum, "sub"))
_lower_foreach("lerp", _BINARY, partial(_with_lists, "lerp"))


@lowers("_foreach_norm.Scalar")
def norms(tensors: Tensors, p: float = 2, dtype: torch.dtype | None = None) -> list[Tensor]:
    rows = in_memory_order([tensors]) if tensors and p in (1, 2, torch.inf) and dtype is None else None
    if rows is None or not all(x.numel() for x in tensors):
        return [torch.linalg.vector_norm(x, p, dtype=dtype) for x in tensors]
    runtime, parts = runtime_among(tensors), [rows[0][chunk] for chunk in chunks(len(tensors))]
    return [wrap(ref) for part in parts for ref in record(runtime, "foreach_norm", part, {"count": len(part), "p": p})]
