"""The bytes that one value takes, and that one op needs while it runs and while it is differentiated."""

from collections.abc import Sequence
from math import isqrt, prod
from typing import NamedTuple

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.indices import crow_length
from gradwire_protos.ir.op import Mixing
from gradwire_protos.ir.planning import Plan, Step
from gradwire_protos.ir.program import Apply, Scan
from gradwire_protos.ir.spec import Layout, Spec
from gradwire_protos.ops.common import entries_with, reduced_dims
from gradwire_server import backend
from gradwire_server.kernels import KERNELS
from gradwire_server.kernels.registry import computing_type
from gradwire_server.kernels.usage import Form, Keeps, Sizes, Use, elements, widening, working_bytes
from gradwire_server.kernels.workspaces import adding, sorting

# Below this, a view that keeps its base alive wastes little.
LARGE_BYTES = 64 << 10
# Python's and torch's objects for one value or one node of autograd's graph.
OBJECT_BYTES = 1 << 10
# A loop whose values come to no more than this may keep a buffer for each of them.
MOST_BUFFERED_BYTES = 2 << 20
_VIEWS = frozenset((Form.ALIAS, Form.PERMUTED_VIEW, Form.STRIDED_VIEW, Form.RESHAPED_VIEW, Form.RESTRIDED_VIEW))
# A pattern remembers its other forms: compressed rows, and those of its transpose with the order of the entries.
_DERIVED_PER_ENTRY = 20
_CROW_WORK_PER_ROW = 32
# Differentiating a gradient formula takes up to this many tensors of the op's size, unless its kernel says more.
_SECOND_COPIES = 3


def of_value(spec: Spec) -> int:
    return spec.values_bytes + 8 * (spec.nnz or 0)


def _rows(spec: Spec) -> int:
    return crow_length(spec.shape) if spec.layout is Layout.CSR else 0


def _of_index(spec: Spec) -> int:
    arrays = 1 if spec.layout is Layout.CSR else spec.sparse_dim
    return 8 * (arrays * (spec.nnz or 0) + _rows(spec))


def on_the_wire(spec: Spec) -> int:
    return spec.values_bytes + _of_index(spec)


def of_derived_forms(spec: Spec) -> int:
    return _DERIVED_PER_ENTRY * (spec.nnz or 0) + 8 * _rows(spec)


def _coalesced(spec: Spec) -> Spec:
    return spec._replace(nnz=entries_with(spec, spec.sparse_dim))


def of_input(spec: Spec) -> int:
    """A sparse input may have duplicates. It is then held as sent, with a slot for each entry, and also coalesced."""
    if not spec.is_sparse:
        return spec.values_bytes
    return on_the_wire(spec) + 8 * (spec.nnz or 0) + of_value(_coalesced(spec)) + of_derived_forms(spec)


def of_reading(spec: Spec) -> int:
    """The temporaries that turn a sparse tensor's index arrays into its pattern, where `of_input` has no room."""
    return sorting(spec.nnz or 0) + _rows(spec) * _CROW_WORK_PER_ROW


def of_listing(spec: Spec) -> tuple[int, int]:
    """A sparse tensor's index arrays as they are sent, and the temporaries that make them."""
    return _of_index(spec), 16 * (spec.nnz or 0) + _rows(spec) * _CROW_WORK_PER_ROW


def of_coalescing(spec: Spec) -> int:
    """The temporaries that add up the duplicates of a listed tensor."""
    if not spec.listed:
        return 0
    totals = _coalesced(spec)
    widened = 8 * (elements(spec) + elements(totals)) if spec.dtype is dtypes.BOOL else widening(spec, totals)
    return adding(spec.dtype, spec.nnz or 0, elements(spec), elements(totals)) + widened


def of_turn(body: Plan) -> int:
    """All the values that a loop's body makes or returns."""
    made = [spec for step in body.steps for spec in step.results]
    return sum([spec.values_bytes + OBJECT_BYTES for spec in (*made, *body.outputs)])


def of_checkpoint(scan: Step) -> int:
    assert isinstance(scan.node, Scan)
    # A carry is held as it is if its block is at most an eighth larger.
    carry = scan.operands[: scan.node.carries]
    return OBJECT_BYTES + sum([spec.values_bytes * 9 // 8 + OBJECT_BYTES for spec in carry])


def turns_per_checkpoint(scan: Step) -> int:
    """The gradient holds all checkpoints, and the graph of the turns between two. Their sum is least if they match."""
    assert isinstance(scan.node, Scan) and scan.inner is not None
    return max(min(isqrt(scan.node.turns * of_checkpoint(scan) // of_turn(scan.inner)), scan.node.turns), 1)


def turns_per_state(scan: Step) -> int:
    """As `turns_per_checkpoint`, for a loop with a history, which holds only carries between two checkpoints."""
    assert isinstance(scan.node, Scan)
    return max(isqrt(scan.node.turns), 1)


class BackwardCosts(NamedTuple):
    """What a step of the backward pass takes, besides its cotangents and its gradients."""

    workspace: int
    # The copy that it makes of a cotangent that is not in row-major order.
    copying: int
    # None if the gradients are linear in the cotangents, and do not change with the operands.
    keeps: Keeps | None
    passes_cotangent: bool
    # If it is differentiated in turn: the temporaries that it keeps, and the workspace of that.
    graph: int
    second: int

    def differentiated(self) -> "BackwardCosts":
        """The same for the step that differentiates this one. Each order of a formula is about twice as long."""
        if self.keeps is None:
            return self._replace(workspace=self.second, passes_cotangent=False)
        longer = 2 * (self.graph + self.second)
        return BackwardCosts(self.second, 0, Keeps.BOTH, False, longer, longer)


class MemoryCosts:
    """What one op takes. `wanted` are the positions of the operands that need a gradient."""

    def __init__(self, step: Step, wanted: Sequence[int] = ()) -> None:
        assert isinstance(step.node, Apply)
        self._op, self._reads = step.node.op, step.node.op.reads
        self._sizes = sizes = Sizes(step, wanted, computing_type(step, bool(wanted)))
        self.use: Use = KERNELS[step.node.name].usage(sizes)
        self._casts = self._casts_of(*step.operands, step.results[0])
        self.is_view = self.use.form in _VIEWS and not sizes.is_sparse and not self._casts
        if self.is_view:
            # The executor copies a small part of a large block.
            whole, part = (prod(spec.shape) * spec.dtype.itemsize for spec in (sizes.x, step.results[0]))
            self.is_view = 2 * part >= whole or whole < LARGE_BYTES

    def _casts_of(self, *specs: Spec) -> int:
        return self._sizes.casts(*specs) if self.use.casts is None else self.use.casts

    def copies(self, strided: Sequence[bool]) -> int:
        if self.use.form in (Form.ONE_PASS, Form.ALIAS, Form.PERMUTED_VIEW, Form.STRIDED_VIEW):
            return 0
        size = self._sizes.of if self.use.casts is None else working_bytes
        return sum([size(spec) for spec, is_strided in zip(self._sizes.operands, strided, strict=False) if is_strided])

    def forward(self, strided: Sequence[bool] = ()) -> int:
        """What the op needs besides its operands and results. `strided` says which operands it may have to copy."""
        own = int(self.use.forward) + self._casts + self.copies(strided)
        if self._may_reduce_outer_dims(any(strided)):
            own += self._reducing(self._sizes.results)
        return max([own, *map(of_coalescing, self._sizes.operands)]) if self._sizes.is_sparse else own

    def _may_reduce_outer_dims(self, is_strided: bool) -> bool:
        sizes = self._sizes
        if self._op.mixes is Mixing.REDUCED_DIMS and not is_strided and not sizes.is_sparse:
            return sizes.x.ndim - 1 not in reduced_dims(sizes.params["dim"], sizes.x.ndim)
        return self.use.form is not Form.MATRIX_PRODUCT and self.use.form not in _VIEWS

    def _reducing(self, smaller: Sequence[Spec]) -> int:
        """What the device takes if the step reduces its largest tensor to one of these."""
        sizes, workspace = self._sizes, backend.active().reduce_workspace
        if workspace is None:
            return 0
        values = max(map(elements, (*sizes.operands, *sizes.results)))
        # A position comes with its value, and a gradient may count ties.
        has_positions = sizes.dtype is dtypes.INT64
        itemsize = (
            16 if has_positions else max(sizes.itemsize, sizes.x.dtype.itemsize, 8 if sizes.is_differentiated else 4)
        )
        return max([workspace(values, count, itemsize) for count in {*map(elements, smaller)} - {0}], default=0)

    def kept_operands(self) -> Sequence[int]:
        if Keeps.OPERANDS not in (self.use.keeps or Keeps.NOTHING):
            return ()
        if self._reads is None:
            return range(len(self._sizes.operands))
        return sorted({read for position in self._sizes.wanted for read in self._reads.get(position, ())})

    def keeps_results(self) -> bool:
        return Keeps.RESULTS in (self.use.keeps or Keeps.NOTHING)

    def kept_bytes(self, strided: Sequence[bool]) -> int:
        """Where a gradient reads an operand or a result, what autograd keeps may be its copy."""
        sizes = self._sizes
        read = [sizes.operands[position] for position in self.kept_operands()]
        copies = self.copies(strided) if read else 0
        read += sizes.results[:1] if self.keeps_results() else ()
        return int(self.use.kept) + copies + (self._casts_of(*read) if read else 0)

    def backward(self, strided: Sequence[bool], *, by_rule: bool = False) -> BackwardCosts:
        use, sizes = self.use, self._sizes
        if by_rule and use.rule is not None:
            use = use._replace(backward=use.rule)
        wanted = [sizes.operands[position] for position in sizes.wanted]
        casts = self._casts_of(*wanted, sizes.results[0])
        # The gradient of an operand that broadcasts is made at the result's size, and only then summed.
        stretched = sizes.result * sum([use.form is Form.ONE_PASS and sizes.of(spec) < sizes.result for spec in wanted])
        # The gradient of a listed tensor is that of the coalesced one, taken at each entry's slot.
        besides = casts + stretched + sum([sizes.of(spec) for spec in wanted if spec.listed])
        besides += self._reducing((*wanted, *sizes.results))
        if by_rule and casts and not sizes.is_half:
            # Autograd would have kept the wide copies of the operands that it reads. A rule makes them again.
            besides += widening(*[sizes.operands[position] for position in self.kept_operands()])
        # A conjugate is first only noted, and then resolved into a copy.
        resolving = sizes.largest * (sizes.is_complex and use.keeps is not None)
        # A formula's temporaries are counted beside all gradients, and may have used the room of one that is not made.
        is_partial = use.form is Form.ONE_PASS and use.keeps is not None and len(wanted) < len(sizes.operands)
        workspace = int(use.backward) + sizes.largest * (is_partial and use.backward > 0) + resolving + besides
        copying = 0 if use.form is Form.ONE_PASS or self.is_view else sizes.result
        if use.keeps is None:
            passes = use.passes_cotangent and not casts and not sizes.is_sparse
            # Unless its kernel says otherwise, the gradient's own gradient is the op again.
            again = self.forward(strided) if use.second is None else int(use.second)
            second = max(again, workspace) + (0 if passes else sizes.largest if use.backward else sizes.result)
            return BackwardCosts(workspace, copying, None, passes, 0, second)
        graph = use.backward + sizes.largest * (len(wanted) > 1) if use.graph is None else use.graph
        second = _SECOND_COPIES * sizes.largest if use.second is None else int(use.second)
        # The cotangent may be kept as a converted copy, and formulas make masks.
        keeping, second = int(graph) + sizes.casts(sizes.results[0]), second + sizes.result // 2
        return BackwardCosts(workspace, copying, use.keeps, False, keeping, second + resolving + besides)
