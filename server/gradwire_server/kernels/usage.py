"""The terms in which a kernel says what it does with memory. `make test-memory` holds each kernel to its word."""

from collections.abc import Callable, Sequence
from enum import Enum, Flag, auto
from math import prod
from typing import Any, NamedTuple

import torch

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.planning import Step
from gradwire_protos.ir.program import Apply
from gradwire_protos.ir.spec import Spec
from gradwire_server import backend
from gradwire_server.kernels.workspaces import adding
from gradwire_server.torch_types import WORKING_ITEMSIZE


class Keeps(Flag):
    """What autograd holds on to for the backward pass."""

    # Only the temporaries in `Use.kept`.
    NOTHING = 0
    # The operands that the op's record says its gradients read.
    OPERANDS = auto()
    RESULTS = auto()
    BOTH = OPERANDS | RESULTS


class Form(Enum):
    """Which strides a kernel reads without a copy, and which its result has."""

    # It reads any. Operands in row-major order give a result in that order.
    ONE_PASS = auto()
    # The same result, but it copies an operand that is not in row-major order.
    ROW_MAJOR = auto()
    # It reads matrices by rows or by columns, and its result is in row-major order.
    MATRIX_PRODUCT = auto()
    # The same, but its result may have any strides.
    CONTRACTION = auto()
    # It may copy strided operands, and its result may have any strides.
    UNKNOWN = auto()
    # The result shares the memory of the first operand: as it is, with its dims permuted, or with any other strides.
    ALIAS = auto()
    PERMUTED_VIEW = auto()
    STRIDED_VIEW = auto()
    # A view of an operand in row-major order, and otherwise a copy.
    RESHAPED_VIEW = auto()
    # The same, but the view has any strides.
    RESTRIDED_VIEW = auto()


class Use(NamedTuple):
    """Amounts are in bytes. They leave out operands, results, cotangents, gradients and copies of strided operands."""

    # The most that the temporaries of the forward step take at once, and those of the backward step.
    forward: float = 0
    backward: float = 0
    # Temporaries of the forward step that stay alive until the backward step.
    kept: float = 0
    # None for an op that is linear in its floating operands, or piecewise so. Its gradient is then linear too.
    keeps: Keeps | None = None
    # For a second derivative: what the backward step keeps, by default all its temporaries, and what differentiating
    # it takes, by default three tensors of the op's size.
    graph: float | None = None
    second: float | None = None
    form: Form = Form.UNKNOWN
    # Whether a gradient is the cotangent itself, or a view of it, where both have one type.
    passes_cotangent: bool = False
    # The converted copies of operands and results. By default, all are converted to the working type.
    casts: int | None = None
    # Whether it leaves other forms of a sparse operand's pattern behind, for later ops to reuse.
    derives_forms: bool = False
    # What an index leaves behind if it is a stored value: its checked copy, and its sorted order.
    remembered: int = 0
    # The temporaries of a rule from `backward_of`, if they are not those of the backward step under autograd.
    rule: float | None = None


def elements(spec: Spec) -> int:
    return prod(spec.values_shape)


def working_bytes(spec: Spec) -> int:
    """In the working type of its own type, whatever the op computes in."""
    return elements(spec) * WORKING_ITEMSIZE[spec.dtype]


def widening(*specs: Spec) -> int:
    """The copies that `workable` makes."""
    return sum([working_bytes(spec) for spec in specs if WORKING_ITEMSIZE[spec.dtype] != spec.dtype.itemsize])


class Sizes:
    """A step's amounts, in the type that it computes in."""

    def __init__(self, step: Step, wanted: Sequence[int], computed_in: torch.dtype) -> None:
        assert isinstance(step.node, Apply)
        self.computed_in = computed_in
        # The positions of the operands that need a gradient.
        self.wanted, self.is_differentiated = wanted, bool(wanted)
        self.params = step.node.params
        self.operands, self.results = step.operands, step.results
        self.x, self.dtype = (step.operands or step.results)[0], step.results[0].dtype
        self.is_sparse = any(spec.is_sparse for spec in (*step.operands, *step.results))
        self.is_complex = self.dtype.is_complex or any(spec.dtype.is_complex for spec in step.operands)
        self.itemsize = computed_in.itemsize
        self.is_half = computed_in in (torch.float16, torch.bfloat16)
        if self.dtype is dtypes.BOOL:
            # A predicate computes in the type of its operand.
            self.itemsize = WORKING_ITEMSIZE[self.x.dtype]
        elif self.is_sparse and not self.dtype.is_inexact:
            self.itemsize = 8
        self.result = self.of(step.results[0])
        self.largest = max([self.result, *map(self.of, step.operands)])

    def of(self, spec: Spec) -> int:
        """A complex operand of a real result stays complex."""
        return elements(spec) * (max(spec.dtype.itemsize, self.itemsize) if spec.dtype.is_complex else self.itemsize)

    def casts(self, *specs: Spec) -> int:
        """The bytes of those that exist in the working type only as a copy."""
        if self.is_half:
            return sum([self.of(spec) for spec in specs if spec.dtype is dtypes.BOOL])
        if self.dtype is dtypes.BOOL:
            return widening(*specs)
        stays = [spec.dtype is self.dtype or spec.dtype.is_complex > self.dtype.is_complex for spec in specs]
        return sum([widening(spec) if it_stays else self.of(spec) for spec, it_stays in zip(specs, stays, strict=True)])

    def moving_casts(self) -> int:
        """For a kernel that only moves the values of its first operand. A narrow float widens only for its gradient.

        Its result is counted regardless, since torch's `gather` goes through a wide buffer.
        """
        if backend.active().is_cuda and backend.active().adds_runs_in_place() and self.dtype.is_inexact:
            return 0
        return widening(self.results[0]) + widening(self.x) * (self.is_differentiated or not self.dtype.is_inexact)

    def adding(self, slots: int, terms: int, totals: int, *, repeats: int | None = None) -> int:
        return adding(self.dtype, slots, terms, totals, repeats=repeats)


Usage = Callable[[Sizes], Use]


def copies(forward: float = 0, backward: float = 0, *, kept: float = 0, **facts: Any) -> Usage:
    """A `Use` whose amounts are multiples of the step's largest operand or result."""
    graph, second = facts.pop("graph", None), facts.pop("second", None)

    def use(sizes: Sizes) -> Use:
        unit = sizes.largest
        orders = {"graph": graph and graph * unit, "second": second and second * unit}
        return Use(forward * unit, backward * unit, kept * unit, **orders, **facts)

    return use


def one_pass(backward: float = 0, keeps: Keeps | None = None, **facts: Any) -> Usage:
    """For a kernel that reads its operands once, with no temporary."""
    return copies(0, backward, keeps=keeps, form=Form.ONE_PASS, **facts)


def reducing(usage: Usage, forward: float, backward: float, kept: float = 0) -> Usage:
    """Adds temporaries of the reduced size, which is that of the last result. They count where dims are short."""

    def use(sizes: Sizes) -> Use:
        own, unit = usage(sizes), sizes.of(sizes.results[-1])
        return own._replace(
            forward=own.forward + forward * unit,
            backward=own.backward + backward * unit,
            kept=own.kept + kept * unit,
            graph=None if own.graph is None else own.graph + backward * unit,
        )

    return use


def bilinear(forward: float, backward: float, kept: float = 0, **facts: Any) -> Use:
    """For a product, whose derivatives of every order are products again, and keep only their factors."""
    return Use(forward, backward, kept, Keeps.OPERANDS, graph=kept, second=max(forward, backward), **facts)


def by_type(real: Usage, *, complex: Usage | None = None, integer: Usage | None = None) -> Usage:
    def use(sizes: Sizes) -> Use:
        return ((complex if sizes.is_complex else None if sizes.dtype.is_inexact else integer) or real)(sizes)

    return use


def always(sizes: Sizes) -> bool:
    """This and `unless_complex` are conditions for a kernel's `in_place`."""
    return True


def unless_complex(sizes: Sizes) -> bool:
    return not sizes.is_complex


def view(form: Form) -> Usage:
    return copies(form=form, casts=0, passes_cotangent=form is not Form.STRIDED_VIEW)


# For a kernel that says nothing. It covers every elementwise function of torch's that has been measured.
UNMEASURED = copies(2, 5, kept=2, keeps=Keeps.BOTH, graph=7, second=7)
