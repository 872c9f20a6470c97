"""The record of an op: all that the client, the wire and the server's planner know of it."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any

from gradwire_protos.errors import InvalidArgument, LimitExceeded
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.attributes import Attribute, Params
from gradwire_protos.ir.spec import Layout, Spec, check_spec

Rule = Callable[..., Spec | tuple[Spec, ...]]
# For each operand, the operands whose values its gradient reads. Patterns are always at hand.
Reads = Mapping[int, tuple[int, ...]]

LINEAR: Reads = {}
BILINEAR: Reads = {0: (1,), 1: (0,)}


class Entries(Enum):
    """How the entries of a sparse result relate to those of the op's one sparse operand, given equal sparse dims."""

    # Only the kernel can tell.
    NEW = auto()
    # As many, at other positions.
    MOVED = auto()
    # The same positions.
    KEPT = auto()


class Mixing(Enum):
    """Which dims of dense operands an op combines values along. A large call can be cut along the others."""

    EVERYTHING = auto()
    # It works value by value, on operands that broadcast.
    NOTHING = auto()
    # The dims of the first operand that the attribute `dim` names, or all if it names none.
    NAMED_DIMS = auto()
    # The same, and the results drop those dims unless `keepdim`. The dims of any other operands come first in them.
    REDUCED_DIMS = auto()
    # The neighbours within a window of the attribute `size`, shifted by `origin`. `mode` says what lies beyond an edge.
    NEIGHBOURS = auto()


@dataclass(frozen=True, eq=False)
class Op:
    name: str
    # Gives the specs of the results, or raises. Its positional parameters name the operands. Its keyword-only
    # ones are the attributes, with their types and defaults.
    rule: Rule
    # Whether an operand may be a Python number, and whether one may be sparse.
    numbers: bool = False
    sparse: bool = True
    # How many results there are, or a function from the attributes to that.
    results: int | Callable[[Params], int] = 1
    # Where the kernel is one function of torch's, its name within `torch`. Attributes are passed by keyword.
    kernel: str | None = None
    # The docstring of the public method that scripts/methods.py writes. None if there is none, or one written by hand.
    doc: str | None = None

    # False if no gradient passes through, even between floating values.
    differentiable: bool = True
    # None means that backward reads every operand.
    reads: Reads | None = None
    # The results that backward takes too, and the attributes that make forward give them.
    saves: tuple[int, ...] = ()
    saving_params: Mapping[str, Any] | None = None

    # The op that is recorded instead if an operand is sparse.
    for_sparse: str | None = None
    entries: Entries = Entries.NEW
    mixes: Mixing = Mixing.EVERYTHING
    # An attribute that the client sets to the number of distinct positions in the first operand.
    entry_count: str | None = None
    # An attribute that, if true, asks for gradients on the union of two sparse operands' patterns.
    widens: str | None = None

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.rule).parameters.values())

    @cached_property
    def operands(self) -> tuple[str, ...]:
        return tuple(each.name for each in self._parameters if each.kind is not each.KEYWORD_ONLY)

    @cached_property
    def is_variadic(self) -> bool:
        """Whether the last of `operands` names any number of them."""
        return any(each.kind is each.VAR_POSITIONAL for each in self._parameters)

    @cached_property
    def attributes(self) -> dict[str, Attribute]:
        return {each.name: Attribute.of(each) for each in self._parameters if each.kind is each.KEYWORD_ONLY}

    def __repr__(self) -> str:
        return f"<op {self.name}>"

    def operand_name(self, position: int) -> str:
        fixed = len(self.operands) - self.is_variadic
        if position < fixed:
            return self.operands[position]
        return f"{self.operands[-1]}[{position - fixed}]" if self.is_variadic else f"operand {position}"

    def bind(self, given: Mapping[str, Any]) -> Params:
        """The attributes, checked and with their defaults."""
        if unknown := given.keys() - self.attributes.keys():
            raise InvalidArgument(f"there is no attribute {min(unknown)[:40]!r}")
        return Params.of({name: attribute.read(given.get(name)) for name, attribute in self.attributes.items()})

    def result_count(self, params: Params) -> int:
        return self.results if isinstance(self.results, int) else self.results(params)

    def infer(self, operands: Sequence[Spec], params: Params, prefer_double: bool) -> tuple[Spec, ...]:
        try:
            self._check_operands(operands)
            results = self.rule(*operands, **params)
            results = (results,) if isinstance(results, Spec) else results
            return tuple([_settle(spec, prefer_double) for spec in results])
        except (InvalidArgument, LimitExceeded) as error:
            raise type(error)(self.explain(error, operands)) from None

    def _check_operands(self, operands: Sequence[Spec]) -> None:
        fixed = len(self.operands) - self.is_variadic
        if len(operands) < fixed or (len(operands) > fixed and not self.is_variadic):
            raise InvalidArgument(f"there are {len(operands)} operands; expected {', '.join(self.operands) or 'none'}")
        for position, spec in enumerate(operands):
            if spec.layout is Layout.SCALAR and not self.numbers:
                raise InvalidArgument(f"{self.operand_name(position)} must be a tensor")
            if not self.sparse and spec.is_sparse:
                raise InvalidArgument(f"{self.operand_name(position)} must be dense; to_dense converts it")

    def explain(self, error: Exception, operands: Sequence[Spec]) -> str:
        found = ", ".join(f"{self.operand_name(i)} is {spec}" for i, spec in enumerate(operands[:8]))
        return f"{self.name}: {error} ({found})" if found else f"{self.name}: {error}"


def _settle(spec: Spec, prefer_double: bool) -> Spec:
    """Gives a default type its width. A rule may return an operand's spec, but no result is a number or `listed`."""
    if spec.dtype in dtypes.DEFAULTS:
        spec = spec.with_dtype(dtypes.DEFAULTS[spec.dtype][prefer_double])
    if spec.layout is Layout.SCALAR:
        return Spec(spec.dtype, ())
    return check_spec(spec._replace(listed=False) if spec.listed else spec)
