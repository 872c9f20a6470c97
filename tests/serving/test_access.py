"""Tokens, TLS and mutual TLS."""

import datetime
import pickle
import signal
import subprocess
import time
from types import SimpleNamespace

import numpy as np
import pytest
import trustme

import gradwire
from gradwire.transport.targets import make_target
from gradwire_protos.v1.ops_pb2 import UnaryRequest
from tests.serving import raw
from tests.serving.helpers import HEALTH, assert_serves, health_of, run_python
from tests.support import needs
from tests.support.relay import Relay
from tests.support.servers import Server

ALICE, BOB = "alice-4f1c9e", "bob_77/d0+A="


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, paths = tmp_path_factory.mktemp("access"), {}
    ca, other_ca = trustme.CA(), trustme.CA()
    pems = {"ca": ca.cert_pem, "other_ca": other_ca.cert_pem}
    for name, signer, host in (("server", ca, "127.0.0.1"), ("client", ca, "a.test"), ("stranger", other_ca, "b.test")):
        leaf = signer.issue_cert(host)
        pems |= {name: leaf.cert_chain_pems[0], f"{name}_key": leaf.private_key_pem}
    expired = ca.issue_cert("127.0.0.1", not_after=datetime.datetime(2020, 1, 1))
    pems |= {"expired": expired.cert_chain_pems[0], "expired_key": expired.private_key_pem}
    for name, pem in pems.items():
        paths[name] = folder / f"{name}.pem"
        pem.write_to_path(paths[name])
    paths["tokens"] = folder / "tokens.txt"
    paths["tokens"].write_bytes(f"\ufeff{ALICE}\r\n\r\n# Bob's\r\n {BOB} \r\n".encode())
    return SimpleNamespace(**paths)


@pytest.fixture(scope="module")
def guarded(files):
    with Server(env={"GRADWIRE_SERVER_TOKEN_FILE": str(files.tokens)}) as server:
        yield server


@pytest.fixture(scope="module")
def tls(files):
    with Server("--tls-cert", files.server, "--tls-key", files.server_key, *HEALTH) as server:
        yield server


@pytest.fixture(scope="module")
def mutual(files):
    with Server("--tls-cert", files.server, "--tls-key", files.server_key, "--tls-client-ca", files.ca) as server:
        yield server


def assert_fails_fast(address, kind, cause, **options):
    began = time.monotonic()
    with pytest.raises(kind, match=cause):
        gradwire.connect(address, **options)
    assert time.monotonic() - began < 10


@pytest.mark.parametrize("token", [ALICE, BOB, f"\ufeff{ALICE}\r\n"])
def test_each_token_of_a_file_saved_on_windows_works(guarded, token):
    with guarded.connect(token=token) as remote:
        assert_serves(remote)


def test_the_token_comes_from_the_environment(guarded, monkeypatch):
    monkeypatch.setenv("GRADWIRE_TOKEN", BOB)
    with guarded.connect() as remote:
        assert_serves(remote)


def test_a_missing_token_names_the_fix(guarded):
    assert_fails_fast(guarded.address, gradwire.Unauthenticated, "GRADWIRE_TOKEN")


@pytest.mark.parametrize("token", [ALICE[:-1], ALICE + "x", ALICE.upper()])
def test_a_wrong_token_is_refused_and_no_token_is_logged(guarded, token):
    assert_fails_fast(guarded.address, gradwire.Unauthenticated, "not one that this server accepts", token=token)
    assert "unauthenticated" in guarded.log()
    assert ALICE[:-1] not in guarded.log().lower()


@pytest.mark.parametrize("rpc", ["AbsForward", "ProgramBackward", "Info", "Release"])
def test_every_kind_of_rpc_needs_the_token(guarded, rpc):
    assert raw.reason(raw.call(guarded.address, rpc, b"")) == "unauthenticated"


def test_health_needs_no_token(guarded):
    assert health_of(guarded.address) == "SERVING"


def test_another_token_can_neither_read_replace_nor_release_an_entry(guarded):
    def call(token, x, **fields):
        return raw.call(guarded.address, "AbsForward", UnaryRequest(x=x, call=fields), token=token)

    entry = b"0123456789abcdef"
    by_id = raw.dense([0], dense={}, kept_as=entry)
    stored = call(ALICE, raw.dense([7], keep_as=entry))
    assert raw.reason(call(BOB, by_id)) == "cache-miss"
    call(BOB, raw.dense([8], keep_as=entry))
    call(BOB, raw.dense([0]), release=[entry])
    assert call(ALICE, by_id) == stored


def test_tls_works_with_a_ca_file_and_survives_pickling(tls, files):
    with tls.connect(tls=files.ca) as remote, pickle.loads(pickle.dumps(remote)) as copy:
        assert_serves(remote)
        assert_serves(copy)


def test_tls_true_trusts_the_systems_roots(tls, files, monkeypatch):
    monkeypatch.delenv("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", raising=False)
    monkeypatch.setenv("SSL_CERT_FILE", str(files.ca))
    with tls.connect(tls=True) as remote:
        assert_serves(remote)


def test_tls_works_with_a_list_of_replicas(tls, files):
    with gradwire.connect([tls.address, tls.address], tls=files.ca) as remote:
        assert_serves(remote)


def test_the_health_port_of_a_tls_server_is_plaintext(tls):
    assert health_of(tls.health_address) == "SERVING"


def test_a_wrong_ca_is_named(tls, files):
    assert_fails_fast(tls.address, gradwire.Unavailable, "not signed by the CA", tls=files.other_ca)


def test_a_certificate_for_another_name_is_refused(tls, files):
    assert_fails_fast(tls.address.replace("127.0.0.1", "localhost"), gradwire.Unavailable, "another name", tls=files.ca)


def test_plaintext_to_a_tls_port_is_named(tls):
    assert_fails_fast(tls.address, gradwire.Unavailable, "pass tls=")


def test_tls_to_a_plaintext_port_is_named(guarded, files):
    assert_fails_fast(guarded.address, gradwire.Unavailable, "not use TLS", tls=files.ca)


def test_mutual_tls_admits_a_signed_client(mutual, files):
    flags = ("--tls-ca", files.ca, "--tls-cert", files.client, "--tls-key", files.client_key)
    run = run_python("-m", "gradwire", "info", mutual.address, *flags)
    assert run.returncode == 0, run.stderr


def test_mutual_tls_refuses_a_client_without_a_certificate(mutual, files):
    assert_fails_fast(mutual.address, gradwire.Unavailable, "require a client certificate", tls=files.ca)


def test_mutual_tls_refuses_a_client_of_another_ca(mutual, files):
    identity = gradwire.TLS(files.ca, files.stranger, files.stranger_key)
    assert_fails_fast(mutual.address, gradwire.Unavailable, "client certificate", tls=identity)


def test_a_key_of_another_certificate_is_named(mutual, files):
    identity = gradwire.TLS(files.ca, files.client, files.stranger_key)
    assert_fails_fast(mutual.address, gradwire.InvalidArgument, "cert and key", tls=identity)


def test_a_ca_file_without_a_certificate_is_named(tls, files):
    assert_fails_fast(tls.address, gradwire.InvalidArgument, "holds no certificate", tls=files.server_key)


def test_a_ca_file_that_lost_a_line_is_named(tls, files, tmp_path):
    lines = files.ca.read_text().splitlines(keepends=True)
    (tmp_path / "ca").write_text("".join(lines[:2] + lines[3:]))
    assert_fails_fast(tls.address, gradwire.InvalidArgument, "holds no certificate", tls=tmp_path / "ca")


def test_a_token_off_loopback_warns_unless_there_is_tls(files, recwarn):
    # Making a target opens no connection.
    make_target("127.0.0.1:1", ALICE, None, "sticky")
    make_target("gpu-box.test:1", ALICE, files.ca, "sticky")
    assert not recwarn
    with pytest.warns(UserWarning, match="without TLS"):
        assert ALICE not in repr(make_target("gpu-box.test:1", ALICE, None, "sticky"))


@pytest.mark.parametrize(("encoding", "line_end"), [("utf-8-sig", "\r\n"), ("utf-16", " \r")])
def test_pem_and_token_files_work_however_an_editor_saved_them(start_server, files, tmp_path, encoding, line_end):
    def saved(name):
        text = getattr(files, name).read_text(encoding="utf-8-sig").replace("\n", line_end).rstrip()
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    flags = {"--tls-cert": "server", "--tls-key": "server_key", "--tls-client-ca": "ca", "--token-file": "tokens"}
    server = start_server(*[part for flag, name in flags.items() for part in (flag, saved(name))])
    with server.connect(token=BOB, tls=gradwire.TLS(*map(saved, ("ca", "client", "client_key")))) as remote:
        assert_serves(remote)


def test_an_expired_certificate_gets_grpcs_reason_and_a_warning_while_a_call_tries_again(start_server, files):
    server = start_server("--tls-cert", files.server, "--tls-key", files.server_key)
    with server.connect(tls=files.ca, timeout=4) as remote:
        server.kill()
        start_server("--tls-cert", files.expired, "--tls-key", files.expired_key, listen=server.address)
        with pytest.warns(UserWarning, match="certificate has expired") as seen, pytest.raises(gradwire.Unavailable):
            assert_serves(remote)
    assert len(seen) == 1
    assert_fails_fast(server.address, gradwire.Unavailable, "does not accept its certificate .*expired", tls=files.ca)


def test_an_ed25519_certificate_gets_facts_and_no_guess(start_server, tmp_path):
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    options = "req -x509 -newkey ed25519 -nodes -subj /CN=x -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([needs.program("openssl"), *options.split(), "-keyout", key, "-out", certificate], check=True)
    server = start_server("--tls-cert", certificate, "--tls-key", key)
    assert_fails_fast(server.address, gradwire.Unavailable, "hung up and gave no reason", tls=certificate)


def test_a_frozen_server_is_not_said_to_use_tls(start_server):
    server = start_server()
    server.process.send_signal(signal.SIGSTOP)
    assert_fails_fast(server.address, gradwire.Unavailable, "^(?!.*(TLS|hung up)).*(timed out|does not answer)")


def test_an_upload_cut_off_by_the_timeout_says_so(guarded):
    with (
        Relay(guarded.address, bits_per_second=1e6) as link,
        gradwire.connect(link.address, token=BOB, timeout=3) as remote,
        pytest.raises(gradwire.DeadlineExceeded, match="timeout of 3 s, .* an upload of 2 MiB"),
    ):
        remote.neg(np.ones(1 << 18))
