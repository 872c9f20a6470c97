"""Creation functions. The namespace fills in `device`, and all but `asarray` make their values on the server."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gradwire.frontends.numpy.core.axes import read_integers
from gradwire.frontends.numpy.core.primitives import (
    ArrayLike,
    apply,
    array,
    cast,
    find_graph,
    is_number,
    lift,
    lifted,
    make,
    numpy_type,
    read_type,
    reshaped,
)
from gradwire.frontends.numpy.standard import elementwise
from gradwire.frontends.numpy.standard.inspection import Device, runtime_at
from gradwire.graph import strides
from gradwire.graph.refs import current_trace
from gradwire.graph.symbolic import Symbolic
from gradwire.local import readers
from gradwire.local.array_likes import as_array
from gradwire.runtime import transfers
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes


def device_of(x: Symbolic) -> Device:
    return Device(x._graph.runtime)


def asarray(obj: Any, /, dtype: Any = None, *, device: Any = None, copy: bool | None = None) -> Symbolic:
    runtime = runtime_at(device)
    if isinstance(obj, Symbolic) and not obj._is_constant and obj._graph.runtime is runtime:
        converted = cast(obj, obj._spec.dtype if dtype is None else dtype)
        if converted is not obj and copy is False:
            raise InvalidArgument(f"copy is False, but {obj._spec.dtype} has to be converted")
        return converted._copy() if copy or converted._is_scalar else converted
    if copy is False:
        raise InvalidArgument("copy is False, but the data has to be sent to the server")
    if isinstance(obj, Symbolic) and not obj._is_constant:
        obj = transfers.get(obj)
    if not readers.is_tensor(obj) and not find_graph([obj]):
        obj = from_python(obj, dtype)
    is_plain = readers.is_tensor(obj) and not current_trace.get()
    moved = transfers.put_array(runtime, obj) if is_plain else lift(runtime, obj)
    return moved if dtype is None else cast(moved, dtype)


def from_python(numbers: Any, dtype: Any) -> Any:
    """A number or a nested list as a local array. `as_array` refuses what does not consist of numbers."""
    checked = as_array(numbers) if dtype is None or not is_number(numbers) else None
    # Read again in the wanted type, since large integers may have passed through float64.
    return checked if dtype is None else np.asarray(numbers, dtype)


def astype(x: ArrayLike, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Symbolic:
    return asarray(x, dtype, device=device or device_of(array(x)), copy=copy or None)


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Symbolic:
    return asarray(x if isinstance(x, Symbolic) else np.from_dlpack(x), device=device, copy=copy)


def zeros(shape: Any, dtype: Any = None, *, device: Any = None) -> Symbolic:
    return make(runtime_at(device), "full", shape=read_integers(shape), dtype=read_type(dtype))


def ones(shape: Any, dtype: Any = None, *, device: Any = None) -> Symbolic:
    return make(runtime_at(device), "full", shape=read_integers(shape), value=1, dtype=read_type(dtype))


def full(shape: Any, fill_value: ArrayLike, dtype: Any = None, *, device: Any = None) -> Symbolic:
    return apply("expand", asarray(fill_value, dtype, device=device), shape=read_integers(shape))


def _made_like(factory: Callable[..., Symbolic], x: ArrayLike, dtype: Any, device: Any, shape: Any) -> Symbolic:
    x = array(x)
    dtype = numpy_type(x._spec.dtype) if dtype is None else dtype
    made = factory(shape=x.shape if shape is None else shape, dtype=dtype, device=device or device_of(x))
    if (order := x._order()) is not None and made.ndim == x.ndim:
        made._cell.strides = order if made.shape == x.shape else strides.UNKNOWN
    return made


def zeros_like(x: ArrayLike, /, dtype: Any = None, *, device: Any = None, shape: Any = None) -> Symbolic:
    return _made_like(zeros, x, dtype, device, shape)


# Zeros, so that a replay after a lost server gives the same values.
empty, empty_like = zeros, zeros_like


def ones_like(x: ArrayLike, /, dtype: Any = None, *, device: Any = None, shape: Any = None) -> Symbolic:
    return _made_like(ones, x, dtype, device, shape)


def full_like(
    x: ArrayLike, /, fill_value: ArrayLike, dtype: Any = None, *, device: Any = None, shape: Any = None
) -> Symbolic:
    return _made_like(partial(full, fill_value=fill_value), x, dtype, device, shape)


def _wrapped(number: int) -> int:
    """The int64 of the same last 64 bits."""
    return (number + 2**63) % 2**64 - 2**63


def arange(start: Any, /, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: Any = None) -> Symbolic:
    given = (0, start, step) if stop is None else (start, stop, step)
    start, stop, step = (each if is_number(each) else np.asarray(each).item() for each in given)
    if all(isinstance(each, int) for each in (start, stop, step)):
        count, natural = max(-((start - stop) // step), 0), dtypes.INT64
    else:
        count, natural = max(math.ceil((stop - start) / step), 0), dtypes.FLOAT64
    wanted = natural if dtype is None else read_type(dtype)
    values = make(runtime_at(device), "arange", count=count)
    if wanted.is_inexact:
        values, start, step = cast(values, dtypes.FLOAT64), float(start), float(step)
    else:
        start, step = _wrapped(int(start)), _wrapped(int(start + step) - int(start))
    return cast(values if (start, step) == (0, 1) else apply("add", apply("mul", values, step), start), wanted)


def linspace(
    start: ArrayLike, stop: ArrayLike, /, num: int = 50, endpoint: bool = True, *, dtype: Any = None, device: Any = None
) -> Symbolic:
    first, last = (asarray(each, device=device) for each in (start, stop))
    natural = np.result_type(
        *[each if is_number(each) else numpy_type(x._spec.dtype) for each, x in ((start, first), (stop, last))], 1.0
    )
    first, last = (cast(each, np.result_type(natural, float)) for each in (first, last))
    step = elementwise.divide(elementwise.subtract(last, first), max(num - bool(endpoint), 1))
    iota = reshaped(arange(operator.index(num), dtype=float, device=device), (num, *[1] * step.ndim))
    values = elementwise.add(elementwise.multiply(iota, step), first)
    if num:
        # The ends are exact, even where the step has overflowed.
        values._index(0)._assign(first)
    if endpoint and num > 1:
        values._index(-1)._assign(last)
    wanted = read_type(natural if dtype is None else dtype)
    return cast(values if wanted.is_inexact else apply("floor", values), wanted)


def eye(n_rows: int, n_cols: int | None = None, /, k: int = 0, dtype: Any = None, *, device: Any = None) -> Symbolic:
    n_cols = n_rows if n_cols is None else n_cols
    rows, columns = (make(runtime_at(device), "arange", count=count) for count in (n_rows, n_cols))
    shifted = apply("add", reshaped(rows, (n_rows, 1)), min(max(k, -n_rows), n_cols))
    return cast(apply("eq", shifted, columns), read_type(dtype))


def meshgrid(*arrays: ArrayLike, indexing: str = "xy", sparse: bool = False) -> list[Symbolic]:
    if indexing not in ("xy", "ij"):
        raise InvalidArgument(f"indexing is {indexing!r}; expected 'xy' or 'ij'")
    axes = list(range(len(arrays)))
    if indexing == "xy" and len(axes) > 1:
        axes[:2] = 1, 0
    vectors = lifted(*arrays) if arrays else []
    lines = [
        apply("reshape", x, shape=[math.prod(x.shape) if d == axis else 1 for d in range(len(axes))])
        for x, axis in zip(vectors, axes, strict=True)
    ]
    shape = np.broadcast_shapes(*[line.shape for line in lines])
    return lines if sparse else [apply("expand", line, shape=shape) for line in lines]


def _matrices(x: ArrayLike) -> Symbolic:
    x = array(x)
    return apply("expand", x, shape=x.shape * 2) if x.ndim == 1 else x


def tril(x: ArrayLike, /, k: int = 0) -> Symbolic:
    return apply("tril", _matrices(x), diagonal=k)


def triu(x: ArrayLike, /, k: int = 0) -> Symbolic:
    return apply("triu", _matrices(x), diagonal=k)
