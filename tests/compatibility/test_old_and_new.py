"""What the release's server cannot do is refused by name."""

import numpy as np
import pytest

import gradwire
from tests.compatibility.conftest import python_path
from tests.support.servers import Server


@pytest.fixture(scope="module")
def old_server(release):
    with Server(env=python_path(release)) as running:
        yield running


@pytest.mark.parametrize(
    "call",
    [
        lambda remote: remote.sin(np.ones(2)),
        lambda remote: remote.norm(np.ones((2, 2)), dim=0),
        lambda remote: remote.fuse(lambda x: remote.cumsum(x * 2, 0))(np.ones(2)),
        lambda remote: remote.sparse.with_values(gradwire.Coo([[0]], [1.0]), np.ones(1)),
        lambda remote: remote.get(remote.put(np.ones(2)) + 1),
        lambda remote: remote.neg(np.ones(2, np.uint32)),
    ],
)
def test_the_released_server_is_too_old_for_what_is_new(old_server, call):
    with old_server.connect() as remote:
        with pytest.raises(gradwire.Error, match="this server is too old"):
            call(remote)
        assert remote.neg(np.ones(1)).tolist() == [-1]


def test_a_program_that_a_new_replica_remembers_goes_whole_to_an_old_one(server, old_server):
    def chain(x):
        for _ in range(50):
            x = x + 1
        return x

    with gradwire.connect([server.address, old_server.address], balance="round_robin") as remote:
        assert [remote.fuse(chain)(np.zeros(1)).tolist() for _ in range(8)] == [[50]] * 8


def test_the_released_server_runs_tiles(release):
    x = np.random.default_rng(0).normal(size=(8, 500_000))
    with Server("--memory-limit", "32MiB", env=python_path(release)) as small, small.connect() as remote:
        np.testing.assert_array_equal(remote.nanmedian(x, 0), np.median(x, 0))
