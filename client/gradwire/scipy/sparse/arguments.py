"""Where a call runs, and the class of its result."""

import inspect
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

import numpy as np
import scipy.sparse

from gradwire.frontends.numpy import scipy_sparse
from gradwire.frontends.numpy.core import classes
from gradwire.frontends.numpy.core.options import refusal
from gradwire.frontends.numpy.core.sparse_forms import form_name
from gradwire.local.operand import Kind
from gradwire.scipy.fallback import falls_back_to

falls_back = falls_back_to(scipy.sparse)


def local_only(name: str) -> Callable[..., Any]:
    """SciPy's own function, which would download a value on the server."""

    def refuse(*args: Any, **kwargs: Any) -> Any:
        raise refusal(f"scipy.sparse.{name}")

    refuse.__name__ = refuse.__qualname__ = name
    refuse.__doc__ = inspect.getdoc(getattr(scipy.sparse, name, None))
    return falls_back(refuse)


def family_of(function: str, operands: Iterable[Any]) -> str:
    """Whether SciPy's function gives an array or a matrix for such operands, which depends on its version."""
    return _family_of(function, frozenset(map(classes.scipy_class, operands)))


@lru_cache(256)
def _family_of(function: str, class_names: frozenset[str | None]) -> str:
    samples = [getattr(scipy.sparse, name or "coo_matrix")(np.ones((1, 1))) for name in class_names]
    if function == "kron":
        found = [scipy.sparse.kron(each, each) for each in samples]
    else:
        found = [getattr(scipy.sparse, function)(samples[0] if function == "triu" else samples)]
    return "matrix" if all(isinstance(each, scipy.sparse.spmatrix) for each in found) else "array"


def has_wide_index(family: str, index_types: Iterable[Any]) -> bool:
    """The matrix classes narrow their indices wherever those fit."""
    return family == "array" and not all(np.can_cast(dtype, np.int32) for dtype in index_types)


def kind_for(format: str, family: str, note: str = "", wide_index: bool = False) -> Kind:
    return Kind(form=scipy_sparse.form_of(form_name(format, family, note)), wide_index=wide_index)
