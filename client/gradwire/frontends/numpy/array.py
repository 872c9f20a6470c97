"""`gradwire.Array`."""

import math
import operator
import sys
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from gradwire.callers import is_scipys_optimizer
from gradwire.frontends.numpy import downloads, operators, printing
from gradwire.frontends.numpy.core import classes, sparse_forms
from gradwire.frontends.numpy.duck_typing import probed_by_xarray
from gradwire.frontends.numpy.methods import NumPyMethods
from gradwire.frontends.numpy.sparse import members
from gradwire.graph.symbolic import NotLocal
from gradwire.runtime import transfers
from gradwire.runtime.runtime import Runtime
from gradwire_protos.errors import InvalidArgument

_DLPACK_CPU = (1, 0)
# SciPy's optimizers pass gradients, residuals, Jacobians and Hessians through these, on their way to compiled code.
_OPTIMIZERS_CONVERSIONS = (np.atleast_1d, np.atleast_2d)
# The file is on the client, so these mean a download.
_SAVERS = frozenset((np.save, np.savetxt, np.savez, np.savez_compressed))


class LinearOperator:
    """What `scipy.sparse.linalg.aslinearoperator` looks for. Each product costs SciPy a round trip."""

    def matvec(self: Any, x: Any) -> Any:
        return self @ x

    def rmatvec(self: Any, x: Any) -> Any:
        """The product with the conjugate transpose, which is never built."""
        return (x.conj().T @ self).conj().T

    matmat, rmatmat = matvec, rmatvec


class Array(NumPyMethods, LinearOperator):
    """An array that lives on the server, made by `Client.put`. Ops on it are recorded, and only reading it waits.

    NumPy's functions, operators and indexing work on it, and `Client.xp` is its array API namespace.
    """

    _rank = 1

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if operators.is_converted_by_scipys_operator(self):
            # An opaque object makes SciPy give way to our reflected operator.
            return np.empty((), object)
        if self._spec.is_sparse:
            raise NotLocal(
                "a sparse Array is no NumPy array; remote.get downloads it, toarray() makes it dense, "
                f"and remote.put brings a local matrix to it{downloads.hint_at_counterpart()}"
            )
        if copy is False:
            raise InvalidArgument("copy is False, but an Array has to be downloaded")
        downloads.warn_if_unasked(self)
        found = np.asarray(transfers.get(self), dtype)
        if not (copy or self._is_scalar) and found.dtype == self.dtype:
            # At home this would be the array itself, so a write to it would be lost.
            found.flags.writeable = False
        return found

    @probed_by_xarray
    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in _OPTIMIZERS_CONVERSIONS and is_scipys_optimizer(sys._getframe(1)):
            return function(*[np.array(x) if isinstance(x, Array) else x for x in args])
        if function in _SAVERS:
            args, kwargs = transfers.get((args, kwargs))
            return function(*args, **kwargs)
        return super().__array_function__(function, types, args, kwargs)

    def __dlpack__(
        self, /, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        """Exports a downloaded copy."""
        if copy is False or dl_device not in (None, _DLPACK_CPU):
            raise BufferError("an Array can only be exported as a copy on the CPU")
        options = {} if max_version is None else {"max_version": max_version}
        # Only DLPack 1.0 can say that the copy is read-only.
        is_marked = not copy and max_version is not None and max_version >= (1, 0)
        return (np.asarray if is_marked else np.array)(self).__dlpack__(stream=stream, **options)

    def __dlpack_device__(self, /) -> tuple[int, int]:
        return _DLPACK_CPU

    def item(self, *position: Any) -> Any:
        if position:
            key = position[0] if len(position) == 1 else position
            return (self[key] if isinstance(key, tuple) else self.reshape(-1)[key]).item()
        if math.prod(self.shape) != 1:
            raise InvalidArgument(f"an Array of shape {self.shape} is not one number; use any(), all() or an index")
        return np.asarray(self).item()

    def tolist(self) -> Any:
        return np.asarray(self).tolist()

    def to_numpy(self) -> Any:
        """Downloads it, like `np.asarray`. Without this method, matplotlib reads an Array one value at a time."""
        return np.asarray(self)

    def __iter__(self) -> Iterator[Any]:
        items = super().__iter__()
        return downloads.watched(self, items) if self.ndim == 1 else items

    def __bool__(self) -> bool:
        return self.tocsr().nnz != 0 if self.shape == (1, 1) and classes.is_scipy(self) else bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> int:
        if self.ndim or self.dtype.kind not in "iu":
            raise TypeError(f"only one integer can be an index, but this is {self._spec}")
        return operator.index(self.item())

    def __round__(self, ndigits: int | None = None) -> Any:
        if self._spec.is_sparse:
            return members.rounded(self, ndigits or 0)
        return round(self.item()) if ndigits is None else self.round(ndigits)

    def _is_printable(self) -> bool:
        return isinstance(self._graph, Runtime) and not self._spec.is_sparse

    def __str__(self) -> str:
        if not self._is_printable():
            return super().__repr__()
        return printing.values_as_text(self, " ") if self.ndim else str(np.asarray(self))

    def __repr__(self) -> str:
        if not self._is_printable():
            return super().__repr__()
        is_shape_shown = 0 < math.prod(self.shape) <= np.get_printoptions()["threshold"]
        shape = "" if is_shape_shown else f", shape={self.shape}"
        return f"Array({printing.values_as_text(self, ', ', 'Array(', ')')}{shape}, dtype={self.dtype})"

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec and not self.ndim else super().__format__(spec)

    def __copy__(self) -> Self:
        """As in SciPy, a shallow copy of a sparse matrix shares its entries."""
        return sparse_forms.alias(self, self._kind) if classes.is_scipy(self) else self._copy()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self.copy() if self._spec.is_sparse else self._copy()
