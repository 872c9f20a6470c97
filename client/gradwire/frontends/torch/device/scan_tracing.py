"""Runs a loop's body once on device tensors, to learn its ops and the tensors that it closes over.

That run records real ops on the data of the first iteration, but the loop keeps only their program.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gradwire.frontends.torch.device.tensor import DeviceTensor, SparseTensor
from gradwire.graph import blocks, records
from gradwire.graph.records import Record
from gradwire.graph.refs import Cell, Ref
from gradwire.graph.sites import Site
from gradwire.graph.watching import Alias, CellWatcher, Source, current_watcher
from gradwire.local import trees
from gradwire.runtime.runtime import Runtime
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir.program import Program


class TracedBody(NamedTuple):
    program: Program
    sites: list[Site]
    inputs: list[Ref]
    # The positions of the inputs that are seeds.
    seeds: list[int]


class BodyTrace(CellWatcher):
    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        # The refs that stand for what differs between iterations.
        self.variables: set[Ref] = set()
        # By their ids, the tensors from outside that the body has passed to torch, and that require grad.
        self.trainable: dict[int, Tensor] = {}
        self._is_assembling = False
        self._outside: dict[Ref, Ref] = {}

    @contextmanager
    def resumed(self) -> Iterator[None]:
        with self.active():
            yield
        if not self.is_repeatable:
            raise InvalidArgument(
                "scan: the body resizes or rebinds a tensor from outside, or uses one of another client or thread"
            )
        # An enclosing watcher, as of `capture`, must see each outside value through the ref that its cell gives.
        self._outside = {alias: cell.ref for cell, alias in self.read.items()} | self._outside

    @contextmanager
    def running_body(self) -> Iterator[None]:
        # Hooks from outside, such as a checkpoint's, could give backward other tensors than those of the trace.
        with self.resumed(), torch.autograd.graph.saved_tensors_hooks(_pack, _unpack), _CallChecker(self):
            yield

    def note_read(self, refs: Sequence[Ref]) -> None:
        sources = self.sources_of(refs)
        if any(ref in self.variables or self.seed_in(ref) is not None for ref in sources):
            raise InvalidArgument(
                "scan: the body reads a value, or a count that depends on one, but it runs once for all turns; "
                "choose with torch.where, or return the value as y"
            )
        if self.outer:
            cells = {alias: cell for cell, alias in self.read.items()}
            self.outer.note_read([self.outer.ref_in(cells[x]) if isinstance(x, Alias) else x for x in sources])

    def note_write(self, cell: Cell) -> None:
        if not self._is_assembling:
            raise InvalidArgument(
                "scan: the body writes to a tensor from outside it; put that in the carry, or write to a clone"
            )
        super().note_write(cell)

    def has_read(self, x: Any) -> bool:
        """Whether the body may have read `x`. Any local tensor counts, except a stale result of an earlier graph."""
        return x._held._cell in self.read if isinstance(x, DeviceTensor) else getattr(x, "grad_fn", None) is None

    def note_argument(self, x: DeviceTensor) -> None:
        if self.is_own(x._held._cell):
            return
        if x.requires_grad:
            self.trainable[id(x)] = x
        if isinstance(x, SparseTensor):
            # Reassembling it after an earlier write to its parts changes its cell, but is not a write by the body.
            self._is_assembling = True
            try:
                x._held._ref()
            finally:
                self._is_assembling = False

    def program(self, outputs: Sequence[Source], required: Sequence[Ref]) -> TracedBody:
        # One value may have come by several refs, so those take the place of the operands from outside.
        traced = [Record(x.signature, self.sources[x], x.results, x.site) for x in self.records]  # type: ignore[arg-type]
        ends: list[Any] = list(outputs)
        needed = records.needed_for(blocks.expanded(records.needed_for(traced, ends)), ends)
        program, used = records.to_program(needed, ends, required)  # type: ignore[arg-type]
        inputs: list[Any] = list(used)
        seeds = [position for position, ref in enumerate(inputs) if self.seed_in(ref) is not None]
        return TracedBody(program, [x.site for x in needed], [self._outside.get(ref, ref) for ref in inputs], seeds)


def _pack(x: Tensor) -> tuple[Tensor, int]:
    return x.detach(), x._version


def _unpack(packed: tuple[Tensor, int]) -> Tensor:
    """Checks the version counter, which torch does not do under saved-tensor hooks."""
    x, version = packed
    if x._version != version:
        raise RuntimeError(
            "one of the variables needed for gradient computation has been modified by an inplace operation: "
            f"a tensor of shape {tuple(x.shape)} in the body of a scan"
        )
    return x


class _CallChecker(TorchFunctionMode):
    """Sees the body's calls above autograd: notes the tensors that it closes over, and refuses what cannot repeat."""

    def __init__(self, trace: BodyTrace) -> None:
        super().__init__()
        self._trace = trace

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs, watcher = kwargs or {}, current_watcher.get() or self._trace
        if function is Tensor.backward or function is torch.autograd.backward:
            raise InvalidArgument("scan: the body calls backward, which writes to .grad; use torch.autograd.grad")
        for x in trees.leaves((args, kwargs), records=False):
            if isinstance(x, DeviceTensor):
                self._trace.note_argument(x)
        generator = kwargs.get("generator") or torch.default_generator
        state, seeds = generator.get_state(), len(watcher.draws)
        result = function(*args, **kwargs)
        if len(watcher.draws) == seeds and not torch.equal(state, generator.get_state()):
            raise InvalidArgument(
                "scan: the body draws on the CPU, which would give the same numbers in each iteration; "
                "draw with device=remote.device"
            )
        return result
