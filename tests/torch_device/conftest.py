from copy import deepcopy

import pytest
import torch
from torch.utils._pytree import tree_leaves


@pytest.fixture
def alike(remote):
    """Checks that a function gives the same on the device as locally, each on its own copies of the arguments."""

    def check(function, *arguments, **tolerances):
        on_device = function(*remote.put(deepcopy(arguments)))
        assert all(x.device == remote.device for x in tree_leaves(on_device) if isinstance(x, torch.Tensor))
        torch.testing.assert_close(remote.get(on_device), function(*deepcopy(arguments)), **tolerances)

    return check


@pytest.fixture
def round_trips(remote, no_checkpoints):
    """Gives the number since it was last called."""

    def total():
        return remote.stats().round_trips

    remote.sync()
    counts = [total()]

    def since():
        counts.append(total())
        return counts[-1] - counts[-2]

    return since
