"""No token and no key is in a pickle, an error, a `repr` or a log line, and workers reach the server all the same."""

import base64
import codecs
import io
import pickle
import pickletools
import traceback
from multiprocessing.reduction import ForkingPickler
from types import SimpleNamespace

import cloudpickle
import numpy as np
import pytest
import scipy.sparse
import torch
import trustme

import gradwire
from tests.serving.helpers import assert_serves, run_python, script
from tests.support.servers import Server

TOKEN = "s3cret-4f1c9e-77d0"


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    folder, ca = tmp_path_factory.mktemp("secrets"), trustme.CA()
    leaf, files = ca.issue_cert("127.0.0.1"), [folder / name for name in ("ca", "cert", "key")]
    for pem, path in zip((ca.cert_pem, leaf.cert_chain_pems[0], leaf.private_key_pem), files, strict=True):
        pem.write_to_path(path)
    (folder / "tokens").write_text(TOKEN)
    flags = dict(zip(("--tls-client-ca", "--tls-cert", "--tls-key"), files, strict=True))
    with Server("--token-file", folder / "tokens", *[word for flag in flags.items() for word in flag]) as server:
        key = files[2].read_text()
        yield SimpleNamespace(
            server=server, files=files, key=key, options={"token": TOKEN, "tls": gradwire.TLS(*files)}
        )


def assert_no_secret(secured, text):
    text = text if isinstance(text, bytes) else text.encode()
    for secret in (TOKEN, *secured.key.splitlines()[1:-1], base64.b64encode(secured.key.encode()).decode()[60:100]):
        assert secret.encode() not in text


def holders(remote):
    """Everything of ours that can be pickled."""
    x, model = remote.put(np.arange(3.0)), torch.nn.Linear(1, 1)
    model.remote, model.edges = remote, remote.pin(scipy.sparse.csr_array(np.eye(2)))
    return [
        *(remote, remote.sparse, remote.fft.rfft, x, x.mean(), x.device, model, remote.info(), remote.stats()),
        *(gradwire.Coo(remote.pin(np.zeros((1, 3), int)), x, (1,)), remote.put(torch.ones(1))),
        *(remote.fuse(remote.neg), remote.value_and_grad(remote.sum)),
    ]


def saved(save, x):
    file = io.BytesIO()
    save(file, x)
    return file.getvalue()


SAVERS = {
    "pickle": pickle.dumps,
    "cloudpickle": cloudpickle.dumps,
    "multiprocessing": lambda x: bytes(ForkingPickler.dumps(x)),
    "torch.save": lambda x: saved(lambda file, x: torch.save(x, file), x),
    "np.save": lambda x: saved(np.save, {"x": x}),
}


@pytest.mark.parametrize("saver", SAVERS)
def test_no_pickle_or_repr_holds_a_secret(secured, saver):
    with secured.server.connect(**secured.options) as remote:
        for x in holders(remote):
            assert_no_secret(secured, SAVERS[saver](x))
            assert_no_secret(secured, repr(x))
        assert_no_secret(
            secured, cloudpickle.dumps(remote.fuse(lambda x: x + 1)) + repr(secured.options["tls"]).encode()
        )
    assert_no_secret(secured, secured.server.log())


def test_a_pickle_names_nothing_of_ours_but_the_loader(remote):
    names = {text for code, text, _ in pickletools.genops(pickle.dumps(holders(remote), 2)) if code.name == "GLOBAL"}
    assert {name for name in names if "gradwire" in name} == {"gradwire _load"}


def test_a_pickle_of_a_later_version_says_so():
    with pytest.raises(gradwire.InvalidArgument, match="written by a later gradwire"):
        gradwire._load(4, "coo", {})


def test_a_copy_finds_the_secrets_of_its_own_process_even_after_close(secured):
    with secured.server.connect(**secured.options) as remote:
        data = pickle.dumps(remote)
    assert_serves(pickle.loads(data))
    assert_serves(pickle.loads(pickle.dumps(remote)))


LOAD = "import pickle, sys; x = pickle.load(open(sys.argv[1], 'rb')); print(x.tolist()); print((x + 1).tolist())"


def test_another_program_reads_the_data_without_a_token_and_computes_with_its_own(secured, tmp_path):
    with secured.server.connect(**secured.options) as remote:
        (tmp_path / "x").write_bytes(pickle.dumps(remote.put(np.ones(1))))
    refused = run_python("-c", LOAD, tmp_path / "x")
    assert refused.stdout == "[1.0]\n" and "set GRADWIRE_TOKEN" in refused.stderr
    assert run_python("-c", LOAD, tmp_path / "x", GRADWIRE_TOKEN=TOKEN).stdout == "[1.0]\n[2.0]\n"


@pytest.mark.slow
def test_workers_reach_a_secured_server(secured):
    run = run_python("-m", "tests.serving.secured_workers", secured.server.address, TOKEN, *secured.files)
    expected = ["fork 5.0", "spawn 5.0", "DataLoader 5.0", "Dask Unauthenticated", "Dask 5.0"]
    assert run.stdout.splitlines() == expected, run.stderr
    assert_no_secret(secured, run.stderr)


SAVE_AND_WAIT = """
import pickle, sys, time, numpy, gradwire
remote = gradwire.connect()
with open(sys.argv[1], "wb") as file:
    pickle.dump((remote, remote.put(numpy.ones(1))), file)
print("saved")
time.sleep(200)
"""


def test_an_array_outlives_the_private_server_of_another_program(tmp_path):
    with script(SAVE_AND_WAIT, str(tmp_path / "x")) as owner:
        assert owner.stdout.readline() == "saved\n"
        remote, x = pickle.loads((tmp_path / "x").read_bytes())
        x = x + 1
        assert x.tolist() == [2] and remote.info().cache_entries
    assert (x + 1).tolist() == [3]
    (tmp_path / "y").write_bytes(pickle.dumps(x))
    del remote, x
    assert run_python("-c", LOAD, tmp_path / "y").stdout == "[2.0]\n[3.0]\n"


def forms_of(key):
    body = "".join(key.splitlines()[1:-1])
    return [key, key.replace("\n", "\\n"), base64.b64encode(key.encode()).decode(), body]


def test_the_clients_errors_repeat_no_secret(secured):
    address, (ca, cert, _), key = secured.server.address, secured.files, secured.key
    mistakes = [lambda text=text: {"tls": gradwire.TLS(ca, cert, text)} for text in (*forms_of(key), key.encode())]
    mistakes += [lambda x=x: {"tls": x} for x in (key, key.encode(), (cert, key), {"key": key})]
    mistakes += [lambda: {"tls": gradwire.TLS(ca, key, cert)}, lambda: {"token": key}, lambda: {"token": [TOKEN]}]
    mistakes += [lambda x=x: {"address": x} for x in (f"https://me:{TOKEN}@{address}", f"me:{TOKEN}@127.0.0.1")]
    for mistake in mistakes:
        with pytest.raises(gradwire.InvalidArgument) as caught:
            gradwire.connect(**{"address": address, **mistake()})
        assert_no_secret(secured, "".join(traceback.format_exception(caught.value)))


def test_the_commands_errors_repeat_no_secret(secured):
    cert, key = secured.files[1], secured.key
    runs = [
        run_python("-m", "gradwire_server", "--tls-cert", cert, GRADWIRE_SERVER_TLS_KEY=key),
        run_python("-m", "gradwire_server", "--tls-cert", cert, "--tls-key", "key", *key.split()[3:-3]),
        run_python("-m", "gradwire_server", "--token-file", TOKEN),
        run_python("-m", "gradwire_server", "--token", TOKEN),
        run_python("-m", "gradwire", "info", secured.server.address, "--tls-cert", cert, f"--tls-key={key}"),
        run_python("-m", "gradwire", "info", secured.server.address, f"--token={TOKEN}"),
    ]
    for run in runs:
        assert run.returncode and run.stderr and "Traceback" not in run.stderr
        assert_no_secret(secured, run.stdout + run.stderr)


CONNECT_WITHOUT_WRITING = """
import os, sys, gradwire

def forbid_writing(event, arguments):
    if event == "os.mkdir" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
        raise SystemExit(f"{event} {arguments}")

sys.addaudithook(forbid_writing)
print(gradwire.connect(sys.argv[1], tls=gradwire.TLS(*sys.argv[2:])).info().device)
"""


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_key_with_a_byte_order_mark_is_written_nowhere(secured, tmp_path, encoding):
    (tmp_path / "key").write_bytes(codecs.encode(secured.key, encoding))
    arguments = secured.server.address, *secured.files[:2], tmp_path / "key"
    run = run_python("-B", "-c", CONNECT_WITHOUT_WRITING, *arguments, GRADWIRE_TOKEN=TOKEN)
    assert run.returncode == 0 and run.stdout, run.stderr
