"""Records the ops that a function applies to placeholders, as one program."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NoReturn, Protocol

from gradwire.containers import Coo, SparseContainer
from gradwire.graph.symbolic import NotLocal, Symbolic
from gradwire.local import convert, dense, matching, torch_modes
from gradwire.local.operand import Kind, Operand, is_torch, joint_kind
from gradwire.local.pattern import Pattern
from gradwire_protos import limits
from gradwire_protos.errors import InvalidArgument, LimitExceeded
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.attributes import Params
from gradwire_protos.ir.op import Entries
from gradwire_protos.ir.planning import plan_step
from gradwire_protos.ir.program import Apply, Node, Program
from gradwire_protos.ir.spec import Layout, Spec
from gradwire_protos.ops import OPS, Op

current: ContextVar["Trace | None"] = ContextVar("gradwire_trace", default=None)


class Dispatcher(Protocol):
    def apply(self, name: str, *operands: Any, **params: Any) -> Any: ...


class Placeholder(Symbolic):
    """Stands for a tensor within `fuse`, `vjp` or `value_and_grad`. It has a shape and a type, but no data."""

    def __init__(self, trace: "Trace", spec: Spec, kind: Kind, pattern: Pattern | None = None) -> None:
        self._trace = trace
        self._spec = spec
        self._kind = kind
        # The tensor's pattern, up to order and duplicates, where the client knows it.
        self._pattern = self._counted = pattern

    def _apply(self, name: str, *operands: Any, **params: Any) -> Any:
        return self._trace.dispatcher.apply(name, *operands, **params)

    def _to_operand(self) -> NoReturn:
        self._refuse("read" if self._trace.is_open else "used after its function has returned")

    @classmethod
    def _refuse(cls, use: str) -> NoReturn:
        raise NotLocal(
            f"a placeholder has no data, so it cannot be {use}; "
            "use the remote op of that name, or return it from the traced function and use the result"
        )


@dataclass(eq=False)
class Input:
    placeholder: Placeholder
    # What the caller passed.
    source: Any
    # None where the source is a placeholder of an enclosing trace.
    operand: Operand | None
    # None for what cannot change.
    fingerprint: tuple[Any, ...] | None = None
    # The input that this is a copy of, padded with zeros to a wider pattern.
    widens: "Input | None" = None
    is_differentiated: bool = False


class Trace:
    def __init__(self, dispatcher: Dispatcher, parent: "Trace | None" = None) -> None:
        self.dispatcher = dispatcher
        self.parent = parent
        self.is_open = True
        # By the id of the placeholder, since `==` on placeholders is an op.
        self.inputs: dict[int, Input] = {}
        self._by_source: dict[tuple[int, ...], Input] = {}
        self._records: list[tuple[Node, Sequence[Placeholder], Sequence[Placeholder]]] = []
        self._began_recording_gradients = torch_modes.is_recording_gradients()
        self._began_in_custom_function = torch_modes.is_within_custom_function()

    @contextmanager
    def active(self) -> Iterator["Trace"]:
        token = current.set(self)
        try:
            yield self
        finally:
            current.reset(token)
            self.is_open = False

    def add_input(self, source: Any) -> Input:
        """A new input, even if the same tensor is one already."""
        if self.parent:
            outer = self.parent.lift(source)
            placeholder = Placeholder(self, outer._spec, outer._kind, outer._pattern)
            placeholder._counted = outer._counted
            added = Input(placeholder, outer, None)
        else:
            # An input first met under `torch.no_grad` may be used again outside it.
            with torch_modes.recording_gradients(self._began_recording_gradients):
                operand = convert.to_operand(source)
            spec = operand.spec
            placeholder = Placeholder(self, spec, operand.kind, operand.pattern)
            added = Input(placeholder, source, operand, _fingerprint(operand))
        self.inputs[id(added.placeholder)] = added
        return added

    def lift(self, value: Any) -> Placeholder:
        if isinstance(value, Placeholder) and value._trace is self:
            return value
        if isinstance(value, SparseContainer) and value._is_symbolic():
            return self._assemble(value)
        key = (id(value), id(value.values)) if isinstance(value, SparseContainer) else (id(value),)
        known = self._by_source.get(key)
        if known is None or not self._stands_for(known, value):
            known = self._by_source[key] = self.add_input(value)
        return known.placeholder

    def _stands_for(self, known: Input, value: Any) -> bool:
        """A list or a sparse tensor can get new contents and leave the old ones whole. It is then a new input."""
        if self.parent:
            return self.parent.lift(value) is known.source
        return known.fingerprint is None or known.fingerprint == _fingerprint(convert.to_operand(value))

    def _assemble(self, container: SparseContainer) -> Placeholder:
        parts = [self.lift(part) for part in (*container._index(), container.values)]
        op = OPS["coo" if isinstance(container, Coo) else "csr"]
        (result,) = self.apply(op, parts, Params.of({"shape": container.shape}))
        result._kind = Kind(result._kind.device, "container", parts[-2]._spec.dtype is dtypes.INT64)
        index = [self._concrete(part) for part in parts[:-1]]
        if all(index):
            result._pattern = _pattern_of([part for part in index if part], result._spec)
            result._counted = result._pattern
        return result

    def _concrete(self, placeholder: Placeholder) -> Operand | None:
        found = self.inputs.get(id(placeholder))
        if found is None:
            return None
        return self.parent._concrete(found.source) if self.parent else found.operand

    def apply(self, op: Op, operands: Sequence[Placeholder], params: Params) -> list[Placeholder]:
        if params.get("union") and all(x._spec.is_sparse and x.shape == operands[0].shape for x in operands):
            operands = [
                self._widened(op, operands[0], operands[1]),
                self._widened(op, operands[1], operands[0]),
            ]
        kind = joint_kind(operand._kind for operand in operands)
        results = self.record(Apply(op, (), params, kind.device is None), operands, kind)
        sparse = [x for x in operands if x._spec.is_sparse]
        if (
            op.entries is not Entries.NEW
            and len(sparse) == 1
            and sparse[0]._spec.sparse_dim == results[0]._spec.sparse_dim
        ):
            results[0]._counted = sparse[0]._counted
            results[0]._pattern = sparse[0]._pattern if op.entries is Entries.KEPT else None
        return self.in_gradient_mode(results)

    def in_gradient_mode(self, results: list[Placeholder]) -> list[Placeholder]:
        """The results, detached if the function has turned gradients off."""
        if torch_modes.is_within_custom_function() and not self._began_in_custom_function:
            raise InvalidArgument(
                "the backward of a custom autograd Function, reentrant checkpointing included, cannot run on the "
                "server; apply it outside the traced function, or write it with remote ops and detach()"
            )
        if self._began_recording_gradients and not torch_modes.is_recording_gradients():
            return [self._detached(result) for result in results]
        return results

    def _detached(self, x: Placeholder) -> Placeholder:
        (detached,) = self.record(Apply(OPS["detach"], (), Params.of({})), [x], x._kind)
        detached._pattern, detached._counted = x._pattern, x._counted
        return detached

    def record(self, node: Node, operands: Sequence[Placeholder], kind: Kind) -> list[Placeholder]:
        if len(self._records) >= limits.MAX_PROGRAM_NODES:
            raise LimitExceeded(f"the program's length is above the limit of {limits.MAX_PROGRAM_NODES} ops")
        specs = plan_step(node, tuple(operand._spec for operand in operands)).results
        results = [Placeholder(self, spec, kind if spec.is_sparse else Kind(kind.device)) for spec in specs]
        self._records.append((node, operands, results))
        return results

    def _widened(self, op: Op, x: Placeholder, other: Placeholder) -> Placeholder:
        """A gradient comes back on the entries sent, so for one on the union, an input is sent on the union."""
        given = self.inputs.get(id(x))
        if not given or not given.operand or x._pattern is None:
            return x
        is_trainable_torch = is_torch(given.source) and given.operand.requires_grad
        if not (is_trainable_torch or given.is_differentiated):
            return x
        if other._pattern is None:
            raise InvalidArgument(
                f"{op.name}: a gradient on the union needs the other operand's pattern "
                "before the call; compute that operand first, or leave out union=True"
            )
        pattern = x._pattern.union(other._pattern)
        if is_trainable_torch and not given.is_differentiated:
            from gradwire.frontends.torch import torch_sparse

            widened = self.add_input(torch_sparse.to_operand(given.source, onto=pattern))
        else:
            widened = self.add_input(
                matching.on_pattern(given.operand, pattern, matching.values_at(given.operand, pattern))
            )
        widened.widens = given
        return widened.placeholder

    def finish(self, outputs: Sequence[Placeholder], required: Sequence[Input] = ()) -> tuple[Program, list[Input]]:
        """The program without what its outputs do not need, and its inputs in order of first use."""
        needed, records = set(map(id, outputs)), []
        for record in reversed(self._records):
            if not needed.isdisjoint(map(id, record[2])):
                needed.update(map(id, record[1]))
                records.append(record)
        records.reverse()
        used = [x for _, operands, _ in records for x in operands] + [
            *outputs,
            *(x.placeholder for x in required),
        ]
        inputs = [self.inputs[key] for key in dict.fromkeys(map(id, used)) if key in self.inputs]
        values = [x.placeholder for x in inputs] + [result for _, _, results in records for result in results]
        numbers = {id(value): number for number, value in enumerate(values)}
        nodes = tuple(node._replace(inputs=tuple(numbers[id(x)] for x in operands)) for node, operands, _ in records)
        for each in inputs:
            if each.operand and each.fingerprint != _fingerprint(each.operand):
                raise InvalidArgument(
                    f"a tensor ({each.operand.spec}) was changed in place before its traced function returned"
                )
        # Placeholders point back here, and the cycle would keep the operands alive until the next collection.
        self.inputs, self._by_source, self._records = {}, {}, []
        return Program(len(inputs), nodes, tuple(numbers[id(output)] for output in outputs)), inputs


def _fingerprint(operand: Operand) -> tuple[Any, ...] | None:
    if operand.is_pin or operand.spec.layout is Layout.SCALAR:
        return None
    return operand.spec, *map(dense.fingerprint, (operand.values, *operand.index))


def _pattern_of(index: Sequence[Operand], spec: Spec) -> Pattern:
    """Checks index arrays. For pins, that is done once, and the last of them remembers the pattern."""
    last = index[-1]
    key = (spec.sparse_shape, *(part.slot.id for part in index if part.is_pin and part.slot))
    if last.patterns is None or key not in last.patterns:
        pattern = Pattern.snapshot(spec.sparse_shape, tuple(dense.to_host(part.values) for part in index))
        if last.patterns is None or not all(part.is_pin for part in index):
            return pattern
        last.patterns[key] = pattern
    return last.patterns[key]
