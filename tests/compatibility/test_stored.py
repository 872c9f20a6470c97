"""What each release has pickled loads whole."""

import io
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
import trustme

import gradwire
from tests.compatibility.conftest import RELEASES, python_path, tree_of
from tests.serving.helpers import run_python
from tests.support.servers import Server

HERE = Path(__file__).parent
TOKEN, STORED_ADDRESS = "stored-token", "127.0.0.1:54321"


@pytest.fixture(scope="module")
def tokens(tmp_path_factory):
    path = tmp_path_factory.mktemp("stored") / "tokens"
    path.write_text(TOKEN)
    return path


def assert_whole(stored):
    client, matrices = stored["client"], stored["matrices"]
    assert len(matrices) == 12
    for name, x in (matrices | stored.get("arrays", {})).items():
        dense = client.to_dense(x)
        assert dense.tolist() == [[0, 2, 0], [0, 0, 4]], name
        assert isinstance(dense, torch.Tensor) == name.startswith("torch")
    assert type(matrices["numpy Coo"]) is gradwire.Coo and type(matrices["torch Csr"]) is gradwire.Csr
    assert type(-matrices["SciPy pin"]).__name__ == "coo_array"
    trainable = matrices["torch Coo on a pin"]
    assert torch.autograd.grad(client.sum(trainable), trainable.values)[0].tolist() == [1, 1, 1]
    with pytest.raises(gradwire.InvalidArgument, match="has been released"):
        client.neg(stored["released pin"])
    assert stored["fft"].rfft(np.ones(2)).tolist() == [2, 0]
    assert stored["method"](matrices["SciPy pin"], np.ones(3)).tolist() == [2, 4]
    assert (stored["info"].device, stored["TLS"]) == ("cpu", gradwire.TLS("ca.pem"))
    if "arrays" in stored:
        assert (stored["arrays"]["dense"] + client.put(np.ones(1))).device == stored["device"]
        assert type(client.get(stored["arrays"]["SciPy"])).__name__ == "csr_matrix" and stored["stats"].round_trips
        assert stored["fused"](np.ones(1)).tolist() == [-1] and stored["gradient"](np.ones(2))[1].tolist() == [1, 1]


def assert_whole_in_todays_form_too(stored, *secrets):
    assert_whole(stored)
    file = io.BytesIO()
    torch.save(stored, file)
    assert not any(secret in file.getvalue() for secret in secrets)
    assert_whole(torch.load(io.BytesIO(file.getvalue()), weights_only=False))


@pytest.mark.parametrize("release", RELEASES)
def test_a_stored_file_reaches_its_server_with_its_own_token(tokens, release):
    with Server("--token-file", tokens) as server:
        assert len(server.address) == len(STORED_ADDRESS)
        data = (HERE / "stored" / f"{release}.pickle").read_bytes()
        stored = pickle.loads(data.replace(STORED_ADDRESS.encode(), server.address.encode()))
        assert_whole_in_todays_form_too(stored, TOKEN.encode())


@pytest.mark.parametrize("release", RELEASES)
def test_a_stored_file_outlives_its_private_server(server, monkeypatch, release):
    monkeypatch.setenv("GRADWIRE_ADDRESS", server.address)
    assert_whole_in_todays_form_too(pickle.loads((HERE / "stored" / f"{release}-private.pickle").read_bytes()))


@pytest.mark.parametrize("release", RELEASES)
def test_a_file_that_holds_a_key_needs_no_other(tmp_path, release):
    """No key is kept among the stored files, so the release writes this one now."""
    ca, paths = trustme.CA(), [tmp_path / name for name in ("ca", "cert", "key")]
    leaf = ca.issue_cert("127.0.0.1")
    for pem, path in zip((ca.cert_pem, leaf.cert_chain_pems[0], leaf.private_key_pem), paths, strict=True):
        pem.write_to_path(path)
    with Server("--tls-client-ca", paths[0], "--tls-cert", paths[1], "--tls-key", paths[2]) as server:
        arguments = HERE / "write_stored.py", tmp_path / "file", server.address, *paths
        run = run_python(*arguments, **python_path(tree_of(release, tmp_path)))
        assert run.returncode == 0, run.stderr
        paths[2].unlink()
        assert b"PRIVATE KEY" in (tmp_path / "file").read_bytes()
        assert_whole_in_todays_form_too(pickle.loads((tmp_path / "file").read_bytes()), b"PRIVATE KEY")
