"""Value types, and torch's rules for promoting them."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np

from gradwire_protos.errors import InvalidArgument
from gradwire_protos.v1 import tensor_pb2

Number = bool | int | float | complex


class Category(IntEnum):
    BOOL = 0
    INTEGER = 1
    FLOAT = 2
    COMPLEX = 3


@dataclass(frozen=True, eq=False)
class DType:
    name: str
    category: Category
    storage: np.dtype[Any]
    code: int

    @cached_property
    def itemsize(self) -> int:
        return self.storage.itemsize

    @cached_property
    def is_complex(self) -> bool:
        return self.category is Category.COMPLEX

    @cached_property
    def is_inexact(self) -> bool:
        """Whether it is floating or complex, and so can carry a gradient."""
        return self.category >= Category.FLOAT

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        # Types are compared by identity.
        return by_name, (self.name,)


BY_NAME: dict[str, DType] = {}
BY_CODE: dict[int, DType] = {}


def _define(name: str, category: Category, storage: str) -> DType:
    dtype = DType(name, category, np.dtype(storage), tensor_pb2.DType.Value(f"D_TYPE_{name.upper()}"))
    BY_NAME[name] = BY_CODE[dtype.code] = dtype
    return dtype


BOOL = _define("bool", Category.BOOL, "?")
INT8 = _define("int8", Category.INTEGER, "i1")
INT16 = _define("int16", Category.INTEGER, "<i2")
INT32 = _define("int32", Category.INTEGER, "<i4")
INT64 = _define("int64", Category.INTEGER, "<i8")
UINT8 = _define("uint8", Category.INTEGER, "u1")
UINT16 = _define("uint16", Category.INTEGER, "<u2")
UINT32 = _define("uint32", Category.INTEGER, "<u4")
UINT64 = _define("uint64", Category.INTEGER, "<u8")
FLOAT16 = _define("float16", Category.FLOAT, "<f2")
BFLOAT16 = _define("bfloat16", Category.FLOAT, "<u2")  # NumPy has no such type, so it holds the bits.
FLOAT32 = _define("float32", Category.FLOAT, "<f4")
FLOAT64 = _define("float64", Category.FLOAT, "<f8")
COMPLEX64 = _define("complex64", Category.COMPLEX, "<c8")
COMPLEX128 = _define("complex128", Category.COMPLEX, "<c16")

INDEX_TYPES = (INT32, INT64, UINT32, UINT64)

# What a shape rule gives where integers must become floats. The node's `prefer_double` settles them.
DEFAULT_FLOAT = DType("the default float type", Category.FLOAT, FLOAT32.storage, 0)
DEFAULT_COMPLEX = DType("the default complex type", Category.COMPLEX, COMPLEX64.storage, 0)
DEFAULTS = {DEFAULT_FLOAT: (FLOAT32, FLOAT64), DEFAULT_COMPLEX: (COMPLEX64, COMPLEX128)}
# torch has next to no arithmetic on these.
_WIDENED = {UINT16: INT32, UINT32: INT64, UINT64: INT64}


def by_name(name: str) -> DType:
    if name not in BY_NAME:
        raise InvalidArgument(f"type {name} is not supported; expected one of {', '.join(BY_NAME)}")
    return BY_NAME[name]


def by_code(code: int) -> DType:
    if code not in BY_CODE:
        raise InvalidArgument(f"unknown type code {code}; expected 1 to {len(BY_CODE)}")
    return BY_CODE[code]


def of_number(number: Number) -> DType:
    if isinstance(number, bool):
        return BOOL
    if isinstance(number, int):
        if not -(2**63) <= number < 2**63:
            raise InvalidArgument(f"an integer of {number.bit_length()} bits does not fit in int64")
        return INT64
    if not isinstance(number, float | complex):
        # NumPy's long doubles have no Python type to become.
        raise InvalidArgument(f"a number of type {type(number).__name__} is not supported; convert it with float()")
    return FLOAT64 if isinstance(number, float) else COMPLEX128


def inexact(dtype: DType) -> DType:
    return dtype if dtype.is_inexact else DEFAULT_FLOAT


def complex_of(dtype: DType) -> DType:
    if dtype.is_complex:
        return dtype
    return {FLOAT64: COMPLEX128, DEFAULT_FLOAT: DEFAULT_COMPLEX}.get(inexact(dtype), COMPLEX64)


def real_of(dtype: DType) -> DType:
    return {COMPLEX64: FLOAT32, COMPLEX128: FLOAT64, DEFAULT_COMPLEX: DEFAULT_FLOAT}.get(dtype, dtype)


def widened(dtype: DType) -> DType:
    """The type that arithmetic on `dtype` gives."""
    return _WIDENED.get(dtype, dtype)


def promote(first: DType, second: DType) -> DType:
    """As `torch.promote_types`, with a wide unsigned type counting as its `widened` one beside any other."""
    if first is second:
        return first
    low, high = sorted((widened(first), widened(second)), key=lambda dtype: (dtype.category, dtype.itemsize))
    if high.is_complex and low is FLOAT64:
        return COMPLEX128
    if {low, high} == {INT8, UINT8}:
        return INT16
    if {low, high} == {FLOAT16, BFLOAT16}:
        return FLOAT32
    return high


def outrank(strong: DType, weak: DType) -> DType:
    """Promotes with a 0-d tensor or a number, which counts only if it is of a higher category."""
    if weak.category <= strong.category:
        return strong
    return complex_of(strong) if strong.category is Category.FLOAT else weak
