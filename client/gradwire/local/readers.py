"""The types that count as tensors. Each array library registers a reader for its own."""

import sys
from collections.abc import Callable, Hashable
from functools import lru_cache
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from gradwire.local import numpy_library
from gradwire.local.array_likes import as_array, is_array_like
from gradwire.local.library import Library
from gradwire.local.operand import NUMPY, Kind, Operand, StandIn
from gradwire.local.torch_modes import not_compiled
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.dtypes import DType, Number
from gradwire_protos.ir.spec import Layout, Shape, Spec, check_spec

_MATRIX = Kind(is_matrix=True)


class Reader(NamedTuple):
    to_operand: Callable[[Any], Operand]
    # Changes whenever a tensor's contents do, and costs less than reading it. None: only reading tells.
    stamp: Callable[[Any], Hashable | None] = lambda value: None
    # For a class of dense arrays that results can be given in.
    library: Library | None = None
    # For a class whose operators have a meaning of their own: what `to_operand` would give as the kind's form.
    kind: Callable[[Any], Kind] | None = None
    # For a class that only direct calls and traced functions give results in. To all else it is as NumPy's.
    to_argument: Callable[[Any], Operand] | None = None


# The module and name of a class, and the module whose `READER` reads it.
_registered: list[tuple[str, str, str]] = []
# Likewise, for the classes that `put` does not make into Arrays. The module has `put`, `held_by` and `local_form`.
_movers: list[tuple[str, str, str]] = []


def register(module: str, class_name: str, adapter: str) -> None:
    """Nothing is imported until a caller passes an instance, which it cannot have without the module.

    A subclass must be registered ahead of its base.
    """
    _registered.append((module, class_name, adapter))
    reader_of.cache_clear()


def register_mover(module: str, class_name: str, adapter: str) -> None:
    _movers.append((module, class_name, adapter))
    mover_of.cache_clear()


def _adapter_of(kind: type, table: list[tuple[str, str, str]]) -> Any:
    for module, class_name, adapter in table:
        if issubclass(kind, getattr(sys.modules.get(module), class_name, ())):
            return import_module(adapter)
    return None


@lru_cache(256)
def mover_of(kind: type) -> Any:
    return _adapter_of(kind, _movers)


@lru_cache(256)
def reader_of(kind: type) -> Reader | None:
    adapter = _adapter_of(kind, _registered)
    return adapter.READER if adapter else None


def library_of(values: Any) -> Library:
    reader = reader_of(values.__class__)
    return (reader and reader.library) or numpy_library.LIBRARY


def library_of_type(dtype: Any) -> Library:
    """The library that a type such as `torch.float32` is from."""
    package = type(dtype).__module__.partition(".")[0]
    found = (import_module(adapter).READER.library for module, _, adapter in _registered if module == package)
    return next(filter(None, found), numpy_library.LIBRARY)


def is_tensor(value: Any, *, tables: bool = False) -> bool:
    """Lists and numbers are left out: ops read them as tensors, but they may as well be anything else."""
    return isinstance(value, StandIn) or reader_of(value.__class__) is not None or is_array_like(value, tables=tables)


@lru_cache(256)
def dense_spec(dtype: DType, shape: Shape) -> Spec:
    return check_spec(Spec(dtype, tuple(shape)))


_NUMBER_SPECS = {dtype: Spec(dtype, (), Layout.SCALAR) for dtype in dtypes.BY_NAME.values()}


def number_operand(number: Number) -> Operand:
    # To the cache, 0.0 and -0.0 would be one.
    return (_number_operand if number and type(number) is not complex else _number_operand.__wrapped__)(number)


@lru_cache(1024, typed=True)
def _number_operand(number: Number) -> Operand:
    dtype = dtypes.of_number(number)
    return Operand(_NUMBER_SPECS[dtype], np.array(number, dtype.storage))


def to_operand(value: Any) -> Operand:
    """With its data, so a tracer is refused."""
    reader = reader_of(value.__class__)
    return reader.to_operand(value) if reader else _without_reader(value)


def to_argument(value: Any) -> Operand:
    """The same for a direct call or a traced function, which takes a tracer too."""
    reader = reader_of(value.__class__)
    return (reader.to_argument or reader.to_operand)(value) if reader else _without_reader(value)


def _without_reader(value: Any) -> Operand:
    if isinstance(value, Operand):
        return value
    if isinstance(value, StandIn):
        return value._to_operand()
    array, kind = as_array(value), _MATRIX if isinstance(value, np.matrix) else NUMPY
    return Operand(dense_spec(numpy_library.dtype_of(array.dtype), array.shape), array, kind)


@not_compiled
def spec_of(value: Any) -> Spec:
    spec: Spec | None = getattr(value, "_spec", None)
    return spec if isinstance(spec, Spec) else to_argument(value).spec
