"""A caller's tensor, whatever its library, taken apart into values and a pattern."""

import sys
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from gradwire.local.pattern import Pattern
from gradwire.transport.slots import Slot
from gradwire_protos.ir.indices import Index
from gradwire_protos.ir.spec import Spec


class Kind(NamedTuple):
    """What a caller passed, which decides what it gets back."""

    # The torch device; None for NumPy.
    device: str | None = None
    # For a sparse tensor: "torch", "container", or the name of a SciPy class such as "csr_array".
    form: str | None = None
    wide_index: bool = True


NUMPY = Kind()


def joint_kind(kinds: Iterable[Kind]) -> Kind:
    """One torch operand makes a result torch, and the first sparse operand gives it its form."""
    device, sparse = None, NUMPY
    for kind in kinds:
        if device in (None, "cpu"):
            device = kind.device or device
        if sparse.form is None:
            sparse = kind
    return sparse if sparse.device == device else sparse._replace(device=device)


@dataclass(slots=True)
class Operand:
    spec: Spec
    # A NumPy array or a dense torch tensor. None stands for values that the call will not read.
    values: Any
    kind: Kind = NUMPY
    pattern: Pattern | None = None
    slot: Slot | None = None
    is_pin: bool = False
    # For pinned index arrays: the patterns that they have been part of.
    patterns: dict[Hashable, Pattern] | None = None

    @property
    def index(self) -> Index:
        return () if self.pattern is None else self.pattern.index

    @property
    def requires_grad(self) -> bool:
        return bool(getattr(self.values, "requires_grad", False))

    def with_values(self, values: Any, slot: Slot | None = None) -> "Operand":
        return Operand(self.spec, values, self.kind, self.pattern, slot)


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)
