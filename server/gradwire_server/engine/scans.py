"""Runs a Scan: its compiled body, turn after turn. scan_gradients.py differentiates it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradwire_protos.errors import LimitExceeded
from gradwire_protos.ir.planning import Step
from gradwire_protos.ir.program import Scan
from gradwire_server import backend
from gradwire_server.engine import buffered_turns, compute_costs
from gradwire_server.engine.execution import DATA_ERRORS, Execution
from gradwire_server.engine.routines import Routine
from gradwire_server.kernels.expectations import Expectations
from gradwire_server.memory import costs
from gradwire_server.torch_types import TORCH, number_in

# Setting up buffers takes as long as a few turns do.
_BUFFERED_FROM_TURNS = 16


class Feed(NamedTuple):
    """What a loop gives its body besides the carry."""

    sequences: Sequence[Any]
    # Those of turn 0.
    seeds: Sequence[int]
    constants: list[Any]

    def at(self, turn: int) -> list[Any]:
        return [*[x[turn] for x in self.sequences], *[(seed + turn) % 2**63 for seed in self.seeds], *self.constants]


def _scrambled(seed: int) -> int:
    """SplitMix64's output function. Without it, turn (i, j) of two nested loops would draw what turn (j, i) does."""
    seed = (seed + 0x9E3779B97F4A7C15) % 2**64
    seed = (seed ^ seed >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    seed = (seed ^ seed >> 27) * 0x94D049BB133111EB % 2**64
    return seed ^ seed >> 31


def segments(turns: int, size: int) -> list[range]:
    return [range(start, min(start + size, turns)) for start in range(0, turns, size)]


def compact(x: Tensor, least_bytes: int = 0) -> Tensor:
    """A copy, if `x` would keep a much larger block alive."""
    held = x.untyped_storage().nbytes()
    return x.clone() if held >= least_bytes and 8 * held > 9 * x.nbytes else x


@contextmanager
def own_expectations(execution: Execution) -> Iterator[None]:
    """A loop reads its flags as it goes, since they would pile up. It must not raise the failures of earlier steps."""
    outer = execution.expectations
    own = execution.expectations = Expectations(deferred=backend.active().is_for_gpu)
    try:
        yield
    except (*DATA_ERRORS, LimitExceeded):
        # An earlier turn may have gone on with a clamped index, which is then the real cause.
        own.settle()
        raise
    else:
        own.settle()
    finally:
        execution.expectations = outer


class Loop:
    def __init__(self, step: Step, body: Routine) -> None:
        assert isinstance(step.node, Scan)
        self.step, self.node, self._body = step, step.node, body
        self.short_run = compute_costs.short_run(body.plan)
        self._buffered = buffered_turns.compile_body(self.node, body.plan, body.path)
        self._may_waste_memory = costs.of_turn(body.plan) >= costs.LARGE_BYTES

    def run(self, execution: Execution, operands: list[Any]) -> list[Any]:
        carry, feed = self.split(operands)
        ys = self.new_ys(execution)
        with own_expectations(execution):
            return [*self.advance(execution, carry, feed, ys, range(self.node.turns)), *ys]

    def run_backwards(self, past: "Loop", execution: Execution, operands: list[Any]) -> list[Any]:
        """For a loop whose history is `past`. That runs twice: to take checkpoints, and between each two of them."""
        carry, feed = self.split(operands)
        state, past_feed = past.split([operands[position] for position in past.node.inputs])
        # Counted from the end, a constant has the same position among the operands and among the constants.
        places = [position - len(operands) for position in past.node.inputs[: past.node.carries]]
        ys, parts = self.new_ys(execution), segments(self.node.turns, costs.turns_per_state(self.step))

        def states(first: list[Tensor], strides: Sequence[range]) -> list[list[Tensor]]:
            """The carry of the history as each of these runs of turns begins."""
            found = [first]
            for turns in strides[:-1]:
                found.append([compact(x) for x in past.advance(execution, found[-1].copy(), past_feed, (), turns)])
            return found

        with own_expectations(execution):
            checkpoints = states(state, parts)
            for part in reversed(parts):
                turns = [range(turn, turn + 1) for turn in part]
                between = states(checkpoints.pop(), turns)
                for turn in reversed(turns):
                    for place, x in zip(places, between.pop(), strict=True):
                        feed.constants[place] = x
                    carry = self.advance(execution, carry, feed, ys, turn)
        return [*carry, *ys]

    def split(self, operands: Sequence[Any]) -> tuple[list[Tensor], Feed]:
        carry, sequences, seeds, constants = self.node.split(operands)
        return carry, Feed(sequences, [_scrambled(number_in(x)) + self.node.first_turn for x in seeds], constants)

    def new_ys(self, execution: Execution) -> list[Tensor]:
        specs = self.step.results[self.node.carries :]
        return [torch.empty(spec.shape, dtype=TORCH[spec.dtype], device=execution.device) for spec in specs]

    def checked(self, execution: Execution, turns: range) -> Iterator[range]:
        """The turns in short runs. Between those, the caller and the flags on the data are looked at."""
        for start in range(0, len(turns), self.short_run):
            # A caller that asks for a turn at a time must not make the device wait for each.
            if start or turns.start % self.short_run == 0:
                execution.expectations.settle()
            execution.check()
            yield turns[start : start + self.short_run]

    def advance(
        self, execution: Execution, carry: list[Tensor], feed: Feed, ys: Sequence[Tensor], turns: range
    ) -> list[Tensor]:
        """The carry after these turns, whose rows of `ys` it fills. It takes over the list of the carry."""
        runs = self.checked(execution, turns)
        buffered = self._buffered if len(turns) >= _BUFFERED_FROM_TURNS else None
        if buffered and (bound := buffered.bind(execution, carry, feed.at(turns.start))):
            for run in runs:
                bound.advance(feed.sequences, ys, run)
            return bound.carry
        body, count, claimed = self._body, len(carry), execution.claimed
        carry, first = carry.copy(), carry
        first.clear()
        for run in runs:
            for turn in run:
                # The one list becomes the body's registers, so that nothing else holds a carry that it could overwrite.
                carry += feed.at(turn)
                carry = body.run(execution, carry)
                for position, stacked in enumerate(ys, count):
                    stacked[turn] = carry[position]
                del carry[count:]
                if self._may_waste_memory:
                    carry = [compact(x, costs.LARGE_BYTES) for x in carry]
                execution.claimed = claimed
        return carry
