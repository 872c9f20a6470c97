"""Runs a call's routine, and settles the checks on its data."""

from typing import Any

import torch

from gradwire_protos.errors import Error, LimitExceeded
from gradwire_server.engine import claims
from gradwire_server.engine.execution import DATA_ERRORS, Execution
from gradwire_server.engine.routines import Routine
from gradwire_server.kernels.registry import Budget
from gradwire_server.memory.prediction import Footprint


def execute(
    routine: Routine,
    inputs: list[Any],
    budget: Budget,
    device: torch.device,
    errors: list[Error] | None = None,
    admitted: Footprint | None = None,
) -> list[Any]:
    """The routine's outputs. It takes over the list of inputs, and may overwrite those that nothing else holds.

    With `errors`, an error in the data is added there instead of being raised, and the steps that do not depend on
    it go on. The outputs that do depend on it are then meaningless.

    `admitted` is the prediction that the call was admitted with, by default that for no donated input.
    """
    execution = Execution(budget, device, lambda: admitted or routine.footprint(frozenset()))
    try:
        outputs = routine.run(execution, inputs, errors)
        if execution.claims:
            claims.for_outputs(execution, routine.plan, outputs)
    except (*DATA_ERRORS, LimitExceeded):
        # An earlier step may have gone on with a clamped index, which is then the real cause.
        if errors is None:
            execution.expectations.settle()
        raise
    if errors is None:
        execution.expectations.settle()
    else:
        errors[:0] = execution.expectations.failures()
    return outputs
