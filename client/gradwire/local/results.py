"""From results to the caller's kind of tensor."""

from typing import Any

import numpy as np

from gradwire.containers import CONTAINER
from gradwire.local.operand import Kind, Operand


def to_caller(result: Operand, kind: Kind) -> Any:
    """The result's values must be in the library of `kind` already."""
    if result.pattern is None:
        is_matrix = kind.is_matrix and isinstance(result.values, np.ndarray) and result.spec.ndim == 2
        return result.values.view(np.matrix) if is_matrix else result.values
    result = Operand(result.spec, result.values, kind, result.pattern)
    form = kind.form if kind.form == CONTAINER else kind.home.library.own_sparse_form or kind.form
    built = form.build(result) if form else None
    return CONTAINER.build(result) if built is None else built
