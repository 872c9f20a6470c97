"""The functions that make an array, which reach the server by `like=`."""

from typing import Any

from gradwire.frontends.numpy.core.primitives import Remote
from gradwire.frontends.numpy.standard import creation, manipulation


def array(obj: Any, dtype: Any = None, *, copy: bool | None = True, ndmin: int = 0, device: Any) -> Remote:
    found = creation.asarray(obj, dtype, device=device, copy=copy)
    return manipulation.expand_dims(found, range(ndmin - found.ndim)) if found.ndim < ndmin else found


def asanyarray(a: Any, dtype: Any = None, *, copy: bool | None = None, device: Any) -> Remote:
    return array(a, dtype, copy=copy, device=device)


def ascontiguousarray(a: Any, dtype: Any = None, *, device: Any) -> Remote:
    found = array(a, dtype, copy=None, ndmin=1, device=device)
    return found if found.flags.c_contiguous else found.copy()


def identity(n: int, dtype: Any = None, *, device: Any) -> Remote:
    return creation.eye(n, dtype=dtype, device=device)


def tri(N: int, M: int | None = None, k: int = 0, dtype: Any = float, *, device: Any) -> Remote:
    return creation.tril(creation.ones((N, N if M is None else M), dtype, device=device), k)
