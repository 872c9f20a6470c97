"""The classes beyond `ndarray` that a value can stand for: `np.matrix`, and SciPy's sparse arrays and matrices."""

from typing import Any

import numpy as np

from gradwire.graph.symbolic import Symbolic
from gradwire.local import numpy_library, readers
from gradwire.local.operand import NUMPY, Kind

_PLAIN = frozenset((bool, int, float, complex, np.ndarray))


def kind_of(x: Any) -> Kind:
    """The library and class that `x` belongs to or stands for. Its data is not read."""
    if type(x) in _PLAIN:
        return NUMPY
    if issubclass(type(x), Symbolic):
        return x._kind
    reader = readers.reader_of(x.__class__)
    return reader.kind(x) if reader and reader.kind else Kind(is_matrix=isinstance(x, np.matrix))


def scipy_class(x: Any) -> str | None:
    """The name of SciPy's class that `x` is or stands for, such as "csr_matrix", or else None."""
    home, form, _, _ = kind_of(x)
    is_scipys = form and "_" in form.name and home.library is numpy_library.LIBRARY
    return form.name.partition(":")[0] if form and is_scipys else None


def is_scipy(x: Any) -> bool:
    return scipy_class(x) is not None


def is_dense_matrix(x: Any) -> bool:
    return kind_of(x).is_matrix and x.ndim == 2


def is_matrix(x: Any) -> bool:
    """Whether `*` multiplies matrices, and every part of it has two dims."""
    return is_dense_matrix(x) or (scipy_class(x) or "").endswith("_matrix")


def is_plain(x: Any) -> bool:
    kind = kind_of(x)
    return kind is NUMPY or not (is_dense_matrix(x) or is_scipy(x))


def is_sparse(x: Any) -> bool:
    return isinstance(x, Symbolic) and x._spec.is_sparse


def has_no_dims(x: Any) -> bool:
    return np.isscalar(x) or getattr(x, "shape", None) == ()
