"""From results to the caller's kind of tensor."""

from typing import Any

from gradwire.containers import CONTAINER
from gradwire.local.operand import Kind, Operand


def to_caller(result: Operand, kind: Kind) -> Any:
    """The result's values must be in the library of `kind` already."""
    if result.pattern is None:
        return result.values
    result = Operand(result.spec, result.values, kind, result.pattern)
    form = kind.form if kind.form == CONTAINER else kind.home.library.own_sparse_form or kind.form
    built = form.build(result) if form else None
    return CONTAINER.build(result) if built is None else built
