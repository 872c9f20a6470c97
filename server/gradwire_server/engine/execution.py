"""The state of one call while its routine runs, which the routines nested in it share."""

import torch

from gradwire_protos.errors import Error, InvalidArgument, NotConverged
from gradwire_protos.ir.planning import Step
from gradwire_protos.ir.program import Apply
from gradwire_server import backend
from gradwire_server.engine import tf32
from gradwire_server.kernels.expectations import Expectations
from gradwire_server.kernels.registry import Budget

# What a step raises because of the values that it was given.
DATA_ERRORS = (InvalidArgument, NotConverged)

# A step's position in its program, after those of the Vjps and Scans around it.
Path = tuple[int, ...]


def located(path: Path, step: Step, error: Error) -> Error:
    """The error with its op named, and its place in the program. The innermost step comes first."""
    if not error.node_path:
        if isinstance(error, InvalidArgument) and isinstance(step.node, Apply):
            error = InvalidArgument(step.node.op.explain(error, step.operands))
        error.node_path = path
    return error


class Execution:
    """To kernels, this is the `Call`."""

    def __init__(self, budget: Budget, device: torch.device) -> None:
        self.device = device
        self.check = budget.check
        self.expectations = Expectations(deferred=backend.active().defers_checks)
        self._budget = budget
        # Of the memory whose size only the data showed: what the budget has granted, and what is in use now.
        self._granted = self.claimed = 0
        # The part of that which each register's value holds.
        self.claims: dict[int, int] = {}
        # Set while a step has its turn at torch's flags.
        self.allows_tf32: bool | None = None

    def reserve(self, nbytes: int) -> None:
        if self.claimed + nbytes > self._granted:
            self._wait_for(self.claimed + nbytes - self._granted)
            self._granted = self.claimed + nbytes
        self.claimed += nbytes

    def _wait_for(self, nbytes: int) -> None:
        if self.allows_tf32 is None:
            return self._budget.reserve(nbytes)
        # The call that holds the memory may be waiting for its own turn at the flags.
        tf32.leave()
        try:
            self._budget.reserve(nbytes)
        finally:
            tf32.enter(self.allows_tf32)
