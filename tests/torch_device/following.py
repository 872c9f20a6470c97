"""Runs a job locally and on the server, behind a relay."""

from copy import copy
from unittest.mock import patch

import pytest
import torch

import gradwire
from tests.support.relay import Relay

# The first steps upload the data and make the optimizer's state, so they are other programs than the rest.
WARM_UP = 3


def started(make_job, *put):
    """Every run of a job draws the same weights, data and batches."""
    torch.manual_seed(0)
    return make_job().start(*put)


def losses_of(make_job, steps, *put):
    step = started(make_job, *put)
    return [step() for _ in range(steps)]


def assert_follows(server, make_job, steps=8, round_trips=1, batch_bytes=0, rel=1e-3):
    """The losses are the local ones, and a warm step takes these round trips and under 50 KB beyond its batch."""
    expected = losses_of(make_job, steps)
    # Checkpoints fall by the clock, and so on a slow machine into every step.
    never_due = patch("gradwire.runtime.checkpoints.Schedule.is_due", return_value=False)
    with Relay(server.address) as relay, gradwire.connect(relay.address) as remote, never_due:
        step, found, costs = started(make_job, remote.put), [], []
        for _ in range(steps):
            traffic, before = relay.count(), remote.stats().round_trips
            found.append(step())
            if len(found) > WARM_UP:
                costs.append((remote.stats().round_trips - before, copy(traffic)))
    assert found == pytest.approx(expected, rel=rel)
    assert found[-1] < found[0]
    assert costs
    for counted, traffic in costs:
        # The relay also sees the reply to the second part of a step, for which nothing waits.
        assert counted == round_trips and traffic.round_trips <= round_trips + 2, costs
        assert traffic.sent + traffic.received < 50_000 + batch_bytes, costs
