"""The table of ops."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from gradwire_protos.ir.op import Entries, Mixing, Op, Rule

R = TypeVar("R", bound=Rule)

OPS: dict[str, Op] = {}


def op(*names: str, **facts: Any) -> Callable[[R], R]:
    """Makes a shape rule into the record of an op, or of several. `facts` are fields of `Op`."""

    def register(rule: R) -> R:
        for name in names:
            if name in OPS:
                raise ValueError(f"the op {name} has two records")
            OPS[name] = Op(name, rule, **facts)
        return rule

    return register


pointwise = partial(op, mixes=Mixing.NOTHING)
# A function of one tensor that is 0 at 0, and so gives a sparse one new values on the same pattern.
keeping_zero = partial(pointwise, entries=Entries.KEPT)
along_dims = partial(op, mixes=Mixing.NAMED_DIMS)
reduction = partial(op, mixes=Mixing.REDUCED_DIMS)
