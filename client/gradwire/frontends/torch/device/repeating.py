"""The keys of ATen calls, and the rebuilding of their results, by which a loop's ops skip their lowerings."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import torch

from gradwire.frontends.torch.device import private
from gradwire.frontends.torch.device.geometry import Geometry
from gradwire.frontends.torch.device.tensor import DENSE, DeviceTensor
from gradwire.frontends.torch.torch_dense import FITS_ANY_FLOAT
from gradwire.graph.refs import Cell, Ref
from gradwire.graph.repeats import Rebuild
from gradwire.graph.symbolic import Symbolic
from gradwire.graph.watching import current_watcher
from gradwire_protos.ir.spec import Spec

_PLAIN = frozenset((int, type(None), str, torch.dtype, torch.device, torch.layout, torch.memory_format))
# As keys, 1.0 and True would equal 1, and -0.0 would equal 0.0.
_BY_TEXT = frozenset((float, bool, complex))
_INTEGERS = frozenset((int,))
# A longer list seldom comes again, and its recipe would be large.
_LONGEST_LIST = 1_024


@lru_cache(8192)
def _form(memory: Spec, geometry: Geometry | None, runtime: object) -> object:
    """Stands for all that a lowering can see of a tensor, and is quicker to hash."""
    return object()


def form_of(x: DeviceTensor) -> object:
    ref = x._held._cell.ref
    x._form = _form(ref.value.spec, x._geometry, ref.graph.runtime.identity)
    return x._form


def gather(arguments: Any, key: list[Hashable], tensors: list[DeviceTensor], cells: list[Cell]) -> bool:
    """False if an argument can have no key."""
    for x in arguments:
        kind = type(x)
        if kind is DeviceTensor:
            key.append(x._form or form_of(x))
            tensors.append(x)
            cells.append(x._held._cell)
        elif kind in _PLAIN:
            key.append(x)
        elif kind in _BY_TEXT:
            key.append(repr(x))
        elif kind is not list:
            return False
        elif _INTEGERS.issuperset(map(type, x)):
            key.append(tuple(x))
        elif len(x) <= _LONGEST_LIST and gather(x, key, tensors, cells):
            key.append((list, len(x)))
        else:
            return False
    return True


def is_ordinary(number: Any) -> bool:
    """Whether no lowering treats it apart from other floats."""
    return type(number) is float and 0 < abs(number) < FITS_ANY_FLOAT


def call_with_number(handler: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """For an op on lists that ends in a number, or in a list of equal ones."""
    *others, last = *args, *kwargs.values()
    number = last[0] if type(last) is list and last and type(last[0]) is float and len(set(last)) == 1 else last
    if not is_ordinary(number) or number == 1 or (type(last) is list and len(last) != len(args[0])):
        return call(handler, args, kwargs)
    key: list[Hashable] = [handler, torch.get_default_dtype(), float, *kwargs]
    tensors: list[DeviceTensor] = []
    cells: list[Cell] = []
    if not (gather(others, key, tensors, cells) and cells) or current_watcher.get():
        return handler(*args, **kwargs)
    runtime: Any = cells[0].ref.graph
    return runtime.repeats.call(tuple(key), tensors, cells, handler, args, kwargs, _describe, [number])


def call(handler: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    key: list[Hashable] = [handler, torch.get_default_dtype()]
    tensors: list[DeviceTensor] = []
    cells: list[Cell] = []
    has_key = gather(args, key, tensors, cells)
    if kwargs and has_key:
        key += kwargs
        has_key = gather(kwargs.values(), key, tensors, cells)
    if not (has_key and cells) or current_watcher.get():
        return handler(*args, **kwargs)
    runtime: Any = cells[0].ref.graph
    return runtime.repeats.call(tuple(key), tensors, cells, handler, args, kwargs, _describe)


def maker_of(x: DeviceTensor) -> Callable[[Cell], DeviceTensor]:
    """Makes the same view of another cell."""
    geometry, views, form = x._geometry, x._held._views, form_of(x)
    given: tuple[Any, ...]
    if geometry:
        shape, strides, offset, dtype, is_conj, is_neg = geometry
        given = (DeviceTensor, shape, strides, offset, None, dtype, torch.strided, x.device)
        given += (*private.BEFORE_STORAGE_SIZE, x._memory_spec().values_bytes)
    else:
        given = (DeviceTensor, x._spec.shape, None, None, None, x.dtype, torch.strided, x.device)
    is_flagged = bool(geometry and (is_conj or is_neg))

    def make(cell: Cell) -> DeviceTensor:
        made: DeviceTensor = private.dense_wrapper(*given)
        held = made._held = Symbolic()
        held._cell, held._kind, made._form = cell, DENSE, form
        if geometry:
            held._views, made._geometry = views, geometry
            if is_flagged:
                private.set_conjugate_and_negative(made, is_conj, is_neg)
        return made

    return make


def _describe(result: Any, tensors: Sequence[DeviceTensor]) -> tuple[list[Ref], Rebuild] | None:
    # A cell that two arguments share, or that an earlier result has, cannot be told by its position.
    positions: dict[Cell, int | None] = {}
    for at, x in enumerate(tensors):
        positions[x._held._cell] = None if x._held._cell in positions else at
    refs: list[Ref] = []
    parts: list[Rebuild] = []
    for x in result if type(result) in (tuple, list) else [result]:
        if x is None:
            parts.append(_nothing)
        elif type(x) is not DeviceTensor:
            return None
        elif (cell := x._held._cell) not in positions:
            parts.append(partial(_new, maker_of(x), len(refs)))
            refs.append(cell.ref)
            positions[cell] = None
        elif (position := positions[cell]) is None:
            return None
        else:
            parts.append(partial(_given, position) if x is tensors[position] else partial(_view, maker_of(x), position))
    if type(result) not in (tuple, list):
        return refs, parts[0]
    container = type(result)
    return refs, lambda tensors, refs: container([part(tensors, refs) for part in parts])


def _nothing(tensors: Sequence[DeviceTensor], refs: Sequence[Ref]) -> None:
    return None


def _given(at: int, tensors: Sequence[DeviceTensor], refs: Sequence[Ref]) -> DeviceTensor:
    return tensors[at]


def _new(make: Callable[[Cell], DeviceTensor], at: int, tensors: Sequence[DeviceTensor], refs: Sequence[Ref]) -> Any:
    return make(Cell(refs[at]))


def _view(make: Callable[[Cell], DeviceTensor], at: int, tensors: Sequence[DeviceTensor], refs: Sequence[Ref]) -> Any:
    x = tensors[at]
    if torch.is_inference_mode_enabled() and not x.is_inference():
        # A view shares its base's count of writes, which a tensor made in inference mode cannot do.
        with torch.inference_mode(False):
            return _view(make, at, tensors, refs)
    made = make(x._held._cell)
    private.share_storage(made, x)
    return made
