"""The arguments that the filters share: the input, the output, and what is given for each axis."""

import operator
from typing import Any, NamedTuple

import numpy as np

from gradwire.callers import warn_caller
from gradwire.frontends.numpy.core import options
from gradwire.frontends.numpy.core.primitives import ArrayLike, cast, type_of
from gradwire.graph.symbolic import Symbolic
from gradwire.scipy.operands import dense, require_local, truncated
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir.spec import Shape


class BadFilter(InvalidArgument, RuntimeError):
    """SciPy raises a RuntimeError for some bad arguments and a ValueError for others, so this is both."""


class Output(NamedTuple):
    """The type of a filter's result, and the Array to write it to if there is one."""

    dtype: np.dtype[Any]
    target: Symbolic | None

    @property
    def between_passes(self) -> np.dtype[Any]:
        """SciPy stores each pass in the result, where a bool is a whole byte, and reads it back from there."""
        return np.dtype(np.uint8) if self.dtype.kind == "b" else self.dtype

    def store(self, result: Symbolic) -> Symbolic:
        result = cast(result, self.dtype) if self.dtype.kind == "b" else truncated(result, self.dtype)
        if self.target is None:
            return result._row_major_copy()
        self.target._assign(result)
        return self.target


def read_arrays(input: ArrayLike, output: Any, *others: Any, is_complex: bool = False) -> tuple[Symbolic, Output]:
    """One of the `others` may be all that is on the server. With `is_complex`, a real input has a complex result."""
    x = dense(input, output, *others)
    is_complex = is_complex or x._spec.dtype.is_complex
    is_type = output is None or isinstance(output, type | np.dtype | str)
    target = None if is_type else options.target(output, "a filter with output=")
    if target is not None and (target.shape != x.shape or target._spec.is_sparse or target._is_scalar):
        raise BadFilter(f"output is {target._spec}; expected a dense array of the input's shape, {x.shape}")
    dtype = type_of(target) if target is not None else type_of(x) if output is None else np.dtype(output)
    if is_complex and dtype.kind != "c":
        if target is not None or isinstance(output, str):
            raise BadFilter(f"output has dtype {dtype}; expected a complex one")
        if output is not None:
            warn_caller("promoting specified output dtype to complex")
        dtype = np.promote_types(dtype, np.complex64)
    if np.float16 in (type_of(x), dtype) or dtype.kind not in ("c" if is_complex else "biuf"):
        raise BadFilter(f"a filter from {type_of(x)} to {dtype} is not supported")
    return x, Output(dtype, target)


def for_each_axis(axes: Shape, **arguments: Any) -> list[tuple[Any, ...]]:
    """A row for each axis: itself, and its entry of each argument, which is a sequence or one value for all."""
    require_local(**arguments)
    columns = []
    for name, given in arguments.items():
        columns.append(list(given) if np.iterable(given) and not isinstance(given, str) else [given] * len(axes))
        if len(columns[-1]) != len(axes):
            raise BadFilter(f"{name} has {len(columns[-1])} entries; expected one for each of {len(axes)} axes")
    return list(zip(axes, *columns, strict=True))


def overhangs(size: int, origin: int) -> tuple[int, int]:
    """How far a window reaches before and after the element that it belongs to."""
    require_local(size=size, origin=origin)
    if operator.index(size) < 1:
        raise BadFilter(f"the window has size {size}; expected at least 1")
    before = operator.index(size) // 2 + operator.index(origin)
    if not 0 <= before < size:
        raise BadFilter(f"origin {origin} is invalid: it lies outside a window of size {size}")
    return before, operator.index(size) - 1 - before


def require_sorted(axes: Shape) -> None:
    """For the filters in which SciPy, against its manual, pairs an argument's entries with the sorted axes."""
    if list(axes) != sorted(axes):
        raise options.refusal(f"this filter with axes={axes}, which SciPy would take as if they were sorted,")


def place_window(ndim: int, axes: Shape, shape: Shape, origin: Any, *, is_full: bool) -> tuple[Shape, list[int]]:
    """The shape and the origins in every dim, of a window over `axes`. `is_full` says that its elements are alike."""
    if len(shape) != len(axes) or 0 in shape:
        raise BadFilter(f"the window has shape {shape}; expected {len(axes)} dims, none of them empty")
    origins, lengths = dict(for_each_axis(axes, origin=origin)), dict(zip(axes, shape, strict=True))
    if not (is_full and len(set(shape)) == len(set(origins.values())) == 1):
        require_sorted(axes)
    return tuple([lengths.get(dim, 1) for dim in range(ndim)]), [origins.get(dim, 0) for dim in range(ndim)]
