"""Recognised and captured steps keep their bits through the server's deaths."""

from random import Random

import pytest
import torch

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
