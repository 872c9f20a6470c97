"""A flush that fails as a whole leaves a way out."""

import inspect

import numpy as np
import pytest

import gradwire
from tests.support.servers import Server


@pytest.fixture(scope="module")
def own_server():
    """It fails on any square root."""
    with Server(launcher=("-m", "tests.serving.faulty")) as running:
        yield running


def test_an_op_that_makes_the_server_fail_spares_other_values(client):
    x = client.put(np.ones(2))
    bad, good = client.sqrt(x), x + 1
    assert good.tolist() == [2, 2]
    with pytest.raises(gradwire.ServerError, match="drop what depends on that"):
        client.get(bad)
    assert (good * 2).tolist() == [4, 4]
    del bad
    client.sync()


def test_each_try_gets_further_until_the_op_is_named(client):
    x = client.put(np.zeros(2))
    for _ in range(7):
        x = x + 1
    bad, line = client.sqrt(x), inspect.currentframe().f_lineno
    for message in ("its 8 ops", "its 4 ops", "its 2 ops", rf'only sqrt, recorded at ".*test_stalls.py", line {line}:'):
        with pytest.raises(gradwire.ServerError, match=message):
            client.sync()
    del bad
    assert x.tolist() == [7, 7]
    before = client.stats().round_trips
    assert (sum([x] * 10).tolist(), client.stats().round_trips) == ([70, 70], before + 1)
