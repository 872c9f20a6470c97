"""The state of one call while its routine runs, which the routines nested in it share."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import torch

from gradwire_protos.errors import Error, InvalidArgument, NotConverged
from gradwire_protos.ir.planning import Step
from gradwire_protos.ir.program import Apply
from gradwire_server import backend
from gradwire_server.engine import tf32
from gradwire_server.kernels.expectations import Expectations
from gradwire_server.kernels.registry import Budget
from gradwire_server.memory.counted import Found
from gradwire_server.memory.prediction import Footprint

# What a step raises because of the values that it was given.
DATA_ERRORS = (InvalidArgument, NotConverged)

# A step's position in its program, after those of the Vjps and Scans around it.
Path = tuple[int, ...]


def located(path: Path, step: Step, error: Error) -> Error:
    """The error with its op named, and its place in the program. The innermost step comes first."""
    if not error.node_path:
        if isinstance(error, InvalidArgument) and isinstance(step.node, Apply):
            error = type(error)(step.node.op.explain(error, step.operands))
        error.node_path = path
    return error


class Execution:
    """To kernels, this is the `Call`."""

    def __init__(self, budget: Budget, device: torch.device, admitted: Callable[[], Footprint]) -> None:
        """`admitted` gives the prediction that the budget holds already. Few calls need to ask."""
        self._admitted = admitted
        # The position of the outermost step that is under way. It is kept up only where memory may be claimed.
        self._position = 0
        self.device = device
        self.check = budget.check
        self.expectations = Expectations(deferred=backend.active().is_for_gpu)
        self._budget = budget
        # Of the memory whose size only the data showed: what the budget has granted, and what is in use now.
        self._granted = self.claimed = 0
        # The part of that which each register's value holds.
        self.claims: dict[int, int] = {}
        # For the Vjp under way, if it has uncounted values: what to call before each backward pass, what its
        # steps have shown, and the part of `claimed` that kernels have taken for their gradients.
        self.before_backward: Callable[[], None] | None = None
        self.found: dict[Path, Found] = {}
        self.kept_by_kernels = 0
        # Until then, what each of its steps leaves unused of its prediction, by the step's id.
        self.spare_within: dict[int, int] = {}
        # Set while a step has its turn at torch's flags.
        self.allows_tf32: bool | None = None

    def reserve(self, nbytes: int) -> None:
        self._cover(self.claimed + nbytes)
        self.claimed += nbytes

    @contextmanager
    def holding(self, nbytes: int) -> Iterator[None]:
        self.reserve(nbytes)
        try:
            yield
        finally:
            self.claimed -= nbytes

    @contextmanager
    def holding_on_host(self) -> Iterator[Callable[[int], None]]:
        held = 0

        def grow_to(nbytes: int) -> None:
            nonlocal held
            self.reserve(nbytes - held)
            held = nbytes

        try:
            yield grow_to if self.device.type == "cpu" else self.reserve_beside_gpu
        finally:
            self.claimed -= held

    def reserve_beside_gpu(self, nbytes: int) -> None:
        self._budget.reserve_beside_gpu(nbytes)

    def recall(self, key: bytes) -> torch.Tensor | None:
        return self._budget.recall(key)

    def remember(self, key: bytes, set_up: torch.Tensor) -> None:
        self._budget.remember(key, set_up)

    def move_to(self, position: int) -> None:
        """Before an outermost step. What earlier ones have claimed may no longer fit beside its predicted need."""
        self._position = position
        self._cover(self.claimed)

    def reserve_results(self, position: int, numbers: Iterable[int]) -> None:
        """Before a step makes results that it could not write over its operands. It drops those when it ends."""
        in_place = self._admitted().in_place
        self._position = position
        self._cover(self.claimed + sum([in_place.get(number, 0) for number in numbers]))

    def _cover(self, claimed: int) -> None:
        if claimed > self._granted:
            lacking = claimed - self._granted - self._admitted().spare[self._position]
            if lacking > 0:
                self._wait_for(lacking)
                self._granted += lacking

    def _wait_for(self, nbytes: int) -> None:
        if self.allows_tf32 is None:
            return self._budget.reserve(nbytes)
        # The call that holds the memory may be waiting for its own turn at the flags.
        tf32.leave()
        try:
            self._budget.reserve(nbytes)
        finally:
            tf32.enter(self.allows_tf32)
