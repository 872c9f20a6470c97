"""The attributes and methods of a NumPy array that need no data. Arrays and placeholders share them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gradwire.frontends.numpy import functions, namespace, routines
from gradwire.frontends.numpy.operators import NumPyOperators
from gradwire.frontends.numpy.recording import apply, cast
from gradwire.frontends.numpy.standard import creation, elementwise, linear_algebra, manipulation, sorting
from gradwire.frontends.numpy.standard.inspection import Device
from gradwire.graph.recorder import current_trace
from gradwire.graph.symbolic import NotLocal
from gradwire.local import dense, numpy_library
from gradwire_protos.errors import InvalidArgument


def _method(name: str, *, differs_in_torch: bool = False) -> Callable[..., Any]:
    def method(self: "NumPyMethods", *args: Any, **kwargs: Any) -> Any:
        if differs_in_torch:
            self._require_numpy(name)
        return functions.call(f"the method {name}", name, getattr(np, name), (self, *args), kwargs)

    method.__name__, method.__doc__ = name, f"`numpy.{name}` of this array."
    return method


def _listed(arguments: tuple[Any, ...]) -> Any:
    return arguments[0] if len(arguments) == 1 else arguments


class NumPyMethods(NumPyOperators):
    all = _method("all")
    any = _method("any")
    argmax = _method("argmax")
    argmin = _method("argmin")
    argsort = _method("argsort")
    clip = _method("clip")
    cumprod = _method("cumprod")
    cumsum = _method("cumsum")
    diagonal = _method("diagonal")
    dot = _method("dot")
    max = _method("max", differs_in_torch=True)
    mean = _method("mean")
    min = _method("min", differs_in_torch=True)
    nonzero = _method("nonzero", differs_in_torch=True)
    prod = _method("prod")
    ravel = _method("ravel")
    repeat = _method("repeat", differs_in_torch=True)
    round = _method("round")
    searchsorted = _method("searchsorted")
    squeeze = _method("squeeze")
    std = _method("std", differs_in_torch=True)
    sum = _method("sum")
    swapaxes = _method("swapaxes")
    take = _method("take")
    trace = _method("trace")
    var = _method("var", differs_in_torch=True)

    def _require_numpy(self, name: str) -> None:
        if self._kind.home.library is not numpy_library.LIBRARY:
            raise NotLocal(f".{name}() means one thing to torch and another to NumPy; write remote.{name} or np.{name}")

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        if api_version not in (None, *namespace.VERSIONS):
            raise InvalidArgument(f"api_version is {api_version!r}; expected {namespace.VERSIONS[-1]} or earlier")
        return namespace.namespace_of(self._recorder.journal)

    @property
    def device(self) -> Device:
        return creation.device_of(self)

    def to_device(self, device: Device, /, *, stream: Any = None) -> Any:
        return creation.asarray(self, device=device)

    @property
    def size(self) -> int:
        return routines.size(self)

    @property
    def itemsize(self) -> int:
        return self._spec.dtype.itemsize

    @property
    def nbytes(self) -> int:
        """Those of the dense form."""
        return self.size * self.itemsize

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
        return elementwise.imag(self)

    @imag.setter
    def imag(self, value: Any) -> None:
        self._view("imag")._assign(value)

    def astype(self, dtype: Any, *, copy: bool = True) -> Any:
        converted = cast(self, dense.read_dtype(dtype))
        return converted._copy() if copy else converted

    def copy(self, order: Any = None) -> Any:
        """Free until one of the two is written to. One made in a traced function is that function's own."""
        trace = current_trace.get()
        return (trace.lift(self) if trace else self)._copy()

    def conj(self) -> Any:
        return elementwise.conj(self) if self._spec.dtype.is_complex else self

    conjugate = conj

    def fill(self, value: Any) -> None:
        self[...] = value

    def flatten(self, order: str = "C") -> Any:
        return routines.ravel(self, order)._copy()

    def reshape(self, *shape: Any, **options: Any) -> Any:
        return manipulation.reshape(self, _listed(shape), **options)

    def transpose(self, *axes: Any) -> Any:
        return manipulation.permute_dims(self, _listed(axes) if axes else None)

    def sort(self, axis: int = -1, kind: Any = None, *, stable: Any = None) -> None:
        """In place."""
        self._require_numpy("sort")
        self._assign(sorting.sort(self, axis))

    @property
    def nnz(self) -> int:
        """The number of stored positions of a sparse array. It may cost a round trip."""
        if not self._spec.is_sparse:
            raise AttributeError("a dense array has no nnz; np.count_nonzero counts its values")
        return self._recorder.count_entries(self._ref())

    def toarray(self) -> Any:
        """The dense form, still on the server."""
        return apply("to_dense", self)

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
