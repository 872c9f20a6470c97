"""A warm step gives the GPU about as much to do as the same script on torch's own `cuda`."""

import pytest

from tests.standin.counts import theirs_and_ours
from tests.standin.jobs import JOBS


@pytest.mark.parametrize("name", JOBS)
def test_launches_and_peak_memory_are_near_torchs(name):
    theirs, ours = theirs_and_ours(name)
    assert 0 < ours["launches"] <= 1.25 * theirs["launches"] + 40
    assert 0 < ours["peak"] <= 1.3 * theirs["peak"]
