"""The attributes and methods of a NumPy array that need no data. Arrays and placeholders share them."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from gradwire.frontends.numpy import functions, lib, matrices, sparse
from gradwire.frontends.numpy.core import classes
from gradwire.frontends.numpy.core.options import refusal
from gradwire.frontends.numpy.core.primitives import apply, cast
from gradwire.frontends.numpy.duck_typing import probed_by_xarray
from gradwire.frontends.numpy.operators import NumPyOperators
from gradwire.frontends.numpy.sparse import members
from gradwire.frontends.numpy.standard import creation, elementwise, linear_algebra, manipulation, namespace, sorting
from gradwire.frontends.numpy.standard.inspection import Device
from gradwire.graph.refs import Cell, current_trace
from gradwire.local import dense, numpy_library
from gradwire.local.operand import Kind
from gradwire_protos.errors import InvalidArgument

_set = object.__setattr__


def _method(name: str) -> Callable[..., Any]:
    def method(self: "NumPyMethods", *args: Any, **kwargs: Any) -> Any:
        return functions.call(f"the method {name}", name, getattr(np, name), (self, *args), kwargs)

    method.__name__, method.__doc__ = name, f"`numpy.{name}` of this array."
    return method


def _listed(arguments: tuple[Any, ...]) -> Any:
    return arguments[0] if len(arguments) == 1 else arguments


@members.added
class NumPyMethods(NumPyOperators):
    all = _method("all")
    any = _method("any")
    argmax = _method("argmax")
    argmin = _method("argmin")
    argpartition = _method("argpartition")
    argsort = _method("argsort")
    clip = _method("clip")
    cumprod = _method("cumprod")
    cumsum = _method("cumsum")
    diagonal = _method("diagonal")
    dot = _method("dot")
    max = _method("max")
    mean = _method("mean")
    min = _method("min")
    nonzero = _method("nonzero")
    prod = _method("prod")
    put = _method("put")
    ravel = _method("ravel")
    repeat = _method("repeat")
    round = _method("round")
    searchsorted = _method("searchsorted")
    squeeze = _method("squeeze")
    std = _method("std")
    sum = _numpy_sum = _method("sum")
    swapaxes = _method("swapaxes")
    take = _method("take")
    trace = _method("trace")
    var = _method("var")

    def __setattr__(self, name: str, value: Any) -> None:
        if name[0] != "_" and name not in ("real", "imag", "flat") and not members.is_assignable(self, name):
            raise AttributeError(f"{name} cannot be assigned on a value on the server; make a new value instead")
        _set(self, "_form", None)
        _set(self, name, value)

    @classmethod
    def _of(cls, cell: Cell, kind: Kind) -> Any:
        # Every op comes this way, and our own `__setattr__` would cost it two calls in Python.
        made = object.__new__(cls)
        _set(made, "_cell", cell)
        _set(made, "_kind", kind)
        return made

    @probed_by_xarray
    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        if api_version not in (None, *namespace.VERSIONS):
            raise InvalidArgument(f"api_version is {api_version!r}; expected {namespace.VERSIONS[-1]} or earlier")
        return namespace.namespace_of(self._graph.runtime)

    @property
    def device(self) -> Device:
        return creation.device_of(self)

    def to_device(self, device: Device, /, *, stream: Any = None) -> Any:
        return creation.asarray(self, device=device)

    @property
    def size(self) -> int:
        return lib.load("size")(self)

    @property
    def itemsize(self) -> int:
        return self._spec.dtype.itemsize

    @property
    def nbytes(self) -> int:
        """Even for a sparse array, the bytes of its dense form."""
        return math.prod(self.shape) * self.itemsize

    @property
    def T(self) -> Any:
        return manipulation.permute_dims(self)

    @property
    def mT(self) -> Any:
        return linear_algebra.matrix_transpose(self)

    @property
    def real(self) -> Any:
        return elementwise.real(self)

    @real.setter
    def real(self, value: Any) -> None:
        self._view("real")._assign(value)

    @property
    def imag(self) -> Any:
        if classes.is_scipy(self):
            return members.imag(self)
        return matrices.like(self, elementwise.imag(self))

    @imag.setter
    def imag(self, value: Any) -> None:
        self._view("imag")._assign(value)

    def _require_dense(self, name: str) -> None:
        if self._spec.is_sparse or self._kind.home.library is not numpy_library.LIBRARY:
            raise AttributeError(f"only a dense NumPy array has {name}")

    @property
    def flat(self) -> Any:
        """The values in row-major order, to read, to iterate over and to write."""
        from gradwire.frontends.numpy.lib.flat import FlatIterator

        self._require_dense("flat")
        return FlatIterator(self)

    @flat.setter
    def flat(self, values: Any) -> None:
        self.flat[:] = values

    @property
    def flags(self) -> Any:
        """The flags that the same local array would have. `writeable` can be set."""
        from gradwire.frontends.numpy.lib.flags import Flags

        self._require_dense("flags")
        return Flags(self)

    def setflags(self, write: bool | None = None) -> None:
        if write is not None:
            self.flags.writeable = write

    def view(self, dtype: Any = None) -> Any:
        """Only as the array's own type, since the server cannot read bytes as another."""
        self._require_dense("view")
        if dtype is not None and np.dtype(dtype) != self.dtype:
            raise refusal("the method view with another dtype")
        return self._index(...)

    def choose(self, *choices: Any, **options: Any) -> Any:
        """`numpy.choose` with this array's indices."""
        return np.choose(self, _listed(choices), **options)

    def compress(self, condition: Any, *args: Any, **options: Any) -> Any:
        """`numpy.compress` of this array."""
        return np.compress(condition, self, *args, **options)

    def partition(self, kth: Any, axis: int = -1, kind: Any = "introselect") -> None:
        """In place."""
        self._assign(np.partition(self, kth, operator.index(axis), kind))

    def astype(self, dtype: Any, *, copy: bool = True) -> Any:
        converted = cast(self, dense.read_dtype(dtype))
        return matrices.like(self, converted._copy() if copy else converted)

    def copy(self, order: Any = "C") -> Any:
        """Costs nothing until either array is written to. A traced function may write to a copy that it has made."""
        trace = current_trace.get()
        return manipulation.in_order((trace.lift(self) if trace else self)._copy(), order)

    def conj(self) -> Any:
        if not self._spec.dtype.is_complex:
            return self._copy() if self._spec.is_sparse else self
        return matrices.like(self, elementwise.conj(self))

    conjugate = conj

    def fill(self, value: Any) -> None:
        self[...] = value

    def flatten(self, order: str = "C") -> Any:
        return matrices.like(
            self, manipulation.reshape(self._row_major_copy(), math.prod(self.shape), order, copy=True)
        )

    def reshape(self, *shape: Any, **options: Any) -> Any:
        return matrices.like(self, manipulation.reshape(matrices.plain(self), _listed(shape), **options))

    def transpose(self, *axes: Any) -> Any:
        return manipulation.permute_dims(self, _listed(axes) if axes else None)

    def sort(self, axis: int = -1, kind: Any = None, *, stable: Any = None) -> None:
        """In place."""
        self._assign(sorting.sort(self, axis))

    @property
    def nnz(self) -> int:
        """The number of stored positions of a sparse array. It may cost a round trip."""
        if not self._spec.is_sparse:
            raise AttributeError("a dense array has no nnz; np.count_nonzero counts its values")
        return sparse.count_entries(self)

    def toarray(self) -> Any:
        """The dense form, still on the server."""
        return apply("to_dense", self)

    def todense(self) -> Any:
        """As `toarray`, but an `np.matrix` for one of SciPy's matrix classes."""
        return matrices.as_matrix(self.toarray()) if classes.is_matrix(self) else self.toarray()

    def tocsr(self) -> Any:
        return apply("to_sparse_csr", self)

    def tocoo(self) -> Any:
        return apply("to_sparse", self)

    def multiply(self, other: Any) -> Any:
        """The elementwise product, as SciPy names it."""
        return elementwise.multiply(self, other)

    def power(self, n: Any) -> Any:
        """The elementwise power, as SciPy names it."""
        return elementwise.pow(self, n)

    @property
    def A(self) -> Any:
        """An `np.matrix` as an ordinary array."""
        if not classes.is_dense_matrix(self):
            raise AttributeError("only an np.matrix has .A")
        return matrices.plain(self)

    @property
    def A1(self) -> Any:
        return self.A.ravel()
