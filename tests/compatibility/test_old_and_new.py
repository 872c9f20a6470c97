"""What the release stored loads today, and what its server cannot do is refused by name."""

import pickle

import numpy as np
import pytest
import torch

import gradwire
from tests.compatibility.conftest import python_path
from tests.serving.helpers import run_python
from tests.support.servers import Server

SAVE = """
import pickle, sys
import numpy as np, scipy.sparse, torch
import gradwire

assert not hasattr(gradwire, "Array")
remote = gradwire.connect(sys.argv[1])
indices, crow, col, values = [[1, 0, 1], [2, 1, 2]], [0, 1, 3], [1, 2, 2], [1.0, 2.0, 3.0]
made = {}
for library, make in {"numpy": np.array, "torch": torch.tensor}.items():
    weights = make(values) if library == "numpy" else torch.nn.Parameter(make(values))
    made[f"{library} Coo"] = gradwire.Coo(make(indices), weights, (2, 3))
    made[f"{library} Csr"] = gradwire.Csr(make(crow), make(col), weights[[1, 0, 2]] * 1, (2, 3))
    made[f"{library} Csr"].values = make([2.0, 1.0, 3.0])
    made[f"{library} Coo on a pin"] = gradwire.Coo(remote.pin(make(indices)), weights, (2, 3))
    made[f"{library} result"] = remote.coalesce(gradwire.Coo(make(indices), make(values), (2, 3)))
    remote.sum(made[f"{library} Coo on a pin"])
made["SciPy pin"] = remote.pin(scipy.sparse.coo_array((values, indices), (2, 3)))
made["torch pin"] = remote.pin(torch.sparse_coo_tensor(indices, values, (2, 3)))
with open(sys.argv[2], "wb") as file:
    pickle.dump((remote, made), file)
torch.save((remote, made), sys.argv[3])
"""


@pytest.fixture(scope="module")
def old_server(release):
    with Server(env=python_path(release)) as running:
        yield running


def test_containers_that_the_release_saved_load_whole(release, server, remote, tmp_path):
    pickled, saved = tmp_path / "pickled", tmp_path / "saved"
    run = run_python("-c", SAVE, server.address, pickled, saved, **python_path(release))
    assert run.returncode == 0, run.stderr
    loaded = pickle.loads(pickled.read_bytes())
    for old_client, made in (loaded, torch.load(saved, weights_only=False), pickle.loads(pickle.dumps(loaded))):
        assert len(made) == 10
        for name, x in made.items():
            for client in (remote, old_client):
                dense = client.to_dense(x)
                assert dense.tolist() == [[0, 2, 0], [0, 0, 4]], name
                assert isinstance(dense, torch.Tensor) == name.startswith("torch")
        assert type(made["numpy Coo"]) is gradwire.Coo and type(made["torch Csr"]) is gradwire.Csr
        assert type(-made["SciPy pin"]).__name__ == "coo_array"
        old_client.sum(made["torch Coo on a pin"]).backward()
        assert made["torch Coo on a pin"].values.grad.tolist() == [1, 1, 1]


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
