"""Data types, which are NumPy's, and the functions on them."""

from typing import Any, NamedTuple

import numpy as np

from gradwire.frontends.numpy.core.primitives import type_of
from gradwire.graph.symbolic import Symbolic
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes

TYPES = {name: dtype.storage for name, dtype in dtypes.BY_NAME.items() if "float16" not in name}
_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}


class FloatInfo(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: np.dtype[Any]


def _type_in(x: Any) -> Any:
    return type_of(x) if isinstance(x, Symbolic) else x


def can_cast(from_: Any, to: Any, /, casting: Any = "safe") -> bool:
    return np.can_cast(_type_in(from_), to, casting)


def finfo(type: Any, /) -> FloatInfo:
    found = np.finfo(_type_in(type))
    return FloatInfo(found.bits, *map(float, (found.eps, found.max, found.min, found.tiny)), found.dtype)  # type: ignore[call-arg, arg-type]


def iinfo(type: Any, /) -> Any:
    return np.iinfo(_type_in(type))


def isdtype(dtype: Any, kind: Any) -> bool:
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    if not isinstance(kind, str):
        return bool(np.dtype(dtype) == kind)
    if kind not in _KINDS:
        raise InvalidArgument(f"kind is {kind!r}; expected a type or one of {', '.join(map(repr, _KINDS))}")
    return np.dtype(dtype).kind in _KINDS[kind]


def result_type(*arrays_and_dtypes: Any) -> np.dtype[Any]:
    return np.result_type(*map(_type_in, arrays_and_dtypes))
