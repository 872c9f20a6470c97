"""Recognised and captured steps keep their bits through the server's deaths."""

from contextlib import suppress
from random import Random

import numpy as np
import pytest
import torch

import gradwire
from tests.recovery.phoenix import cut_at
from tests.torch_device import scripts

SCRIPTS = [scripts.dropout, scripts.scheduler_within, scripts.accumulated_gradients, scripts.sparse_graph]


@pytest.mark.parametrize("is_captured", [False, True], ids=["repeated", "captured"])
@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.__name__)
def test_kills_change_no_bit(phoenix, checkpoint_every, long_way, script, is_captured):
    with long_way(), phoenix.connect() as remote:
        expected = scripts.run(script, remote)
    checkpoint_every(7)
    with cut_at(phoenix, Random(is_captured).sample(range(8, 50), 4)) as (remote, _):
        found = scripts.run(script, remote, *[remote.capture] * is_captured)
        assert remote.stats().replays >= 1
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_without_recovery_a_captured_function_sends_its_local_operands_again(phoenix):
    scales = np.arange(3.0)
    with phoenix.connect(recover=False) as remote:
        step = remote.capture(lambda x: x * scales)
        assert [step(remote.put(np.ones(3) * n)).tolist() for n in range(4)] == [[0, n, 2 * n] for n in range(4)]
        phoenix.strike()
        # The client may learn of the death only from this call.
        with suppress(gradwire.StateLost):
            step(remote.put(np.ones(3))).tolist()
        assert step(remote.put(np.ones(3))).tolist() == [0, 1, 2]
