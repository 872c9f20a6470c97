"""The server's flags and variables, and how it refuses to start."""

import dataclasses
import socket

import pytest
import trustme

from gradwire_server.config import Config, ConfigError, read_config
from gradwire_server.serving.access import Tokens, tls_credentials
from tests.serving.helpers import assert_serves, run_python
from tests.support.servers import ROOT


def test_the_default_is_loopback():
    assert read_config([]).listen == "127.0.0.1:50051"


@pytest.mark.parametrize(
    ("text", "size"), [("512MiB", 512 << 20), ("1.5 GiB", 3 << 29), ("2GB", 2 * 10**9), ("4Gi", 4 << 30), ("9", 9)]
)
def test_sizes_are_read_as_people_write_them(text, size):
    assert read_config(["--memory-limit", text]).memory_limit == size


def test_every_flag_has_a_variable_that_it_overrides_and_is_documented(monkeypatch):
    address, path, number = ("127.0.0.1:1", "127.0.0.1:2"), ("a", "b"), ("1", "2")
    samples = dict.fromkeys(("listen", "health_listen", "metrics_listen"), address)
    samples |= dict.fromkeys(("token_file", "tls_cert", "tls_key", "tls_client_ca"), path)
    samples |= {"device": ("cpu", "cuda:1"), "allow_anonymous": ("false", None)}
    # A private folder does not go with the flags for TLS.
    names = [field.name for field in dataclasses.fields(Config) if field.name != "private_folder"]
    for name in names:
        monkeypatch.setenv(f"GRADWIRE_SERVER_{name.upper()}", samples.get(name, number)[0])
    from_variables, page = read_config([]), (ROOT / "docs" / "operations.md").read_text()
    assert None not in [getattr(from_variables, name) for name in names]
    for name in names:
        flag, value = f"--{name.replace('_', '-')}", samples.get(name, number)[1]
        assert getattr(read_config([flag, value] if value else [flag]), name) != getattr(from_variables, name)
        assert f"`{flag}" in page


def test_a_bad_variable_is_named(monkeypatch):
    monkeypatch.setenv("GRADWIRE_SERVER_CACHE_LIMIT", "lots")
    with pytest.raises(ConfigError, match="GRADWIRE_SERVER_CACHE_LIMIT: 'lots' is not a size"):
        read_config([])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--listen 50051", "expected HOST:PORT"),
        ("--listen localhost:70000", "up to 65535"),
        (f"--listen unix:/{'x' * 200}", "107 bytes"),
        ("--device tpu", "not auto, cpu or cuda:N"),
        ("--memory-limit 0", "not above 0"),
        ("--stall-timeout nan", "not above 0"),
        ("--queue-limit many", "'many' is not a whole number"),
        ("--cache-idle 5m", "'5m' is not a number of seconds"),
        ("--tls-cert a", "go together"),
        ("--tls-client-ca a", "needs --tls-cert"),
        ("--private-folder a --tls-cert b --tls-key c", "makes its own certificate"),
        ("--private-folder a --listen 0.0.0.0:1", "needs --listen 127.0.0.1:PORT"),
    ],
)
def test_a_bad_flag_is_named(flags, message):
    with pytest.raises(ConfigError, match=message) as caught:
        read_config(flags.split())
    assert flags.split()[0] in str(caught.value)


@pytest.mark.parametrize("address", ["0.0.0.0:1", "[::]:1", "192.0.2.1:1", "gpu-box:1", "127.0.0.1.example:1"])
def test_an_open_address_needs_a_guard(address):
    for flags in ("", "--tls-cert a --tls-key b"):
        with pytest.raises(ConfigError, match="--token-file, --tls-client-ca or --allow-anonymous"):
            read_config(["--listen", address, *flags.split()])
    for flags in ("--allow-anonymous", "--token-file a", "--tls-cert a --tls-key b --tls-client-ca c"):
        config = read_config(["--listen", address, *flags.split()])
        assert config.exposes_tokens == flags.startswith("--token-file")


@pytest.mark.parametrize("address", ["localhost:1", "127.8.0.1:1", "[::1]:1", "unix:/run/a.sock"])
def test_a_local_address_needs_no_guard(address):
    assert read_config(["--listen", address]).listen == address
    assert not read_config(["--listen", address, "--token-file", "a"]).exposes_tokens


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"\r\n# none yet\n", "holds no token"),
        (b"secret\xff", "line 1"),
        (b'fine\n"secret"\n', "line 2"),
        (b"alice secret\n", "line 1"),
    ],
)
def test_a_bad_token_file_is_explained_without_quoting_it(tmp_path, contents, message):
    (tmp_path / "tokens").write_bytes(contents)
    with pytest.raises(ConfigError, match=message) as caught:
        Tokens(tmp_path / "tokens")
    assert "secret" not in str(caught.value).replace(str(tmp_path), "")


def test_bad_tls_files_are_named(tmp_path):
    ca = trustme.CA()
    good, other, junk = tmp_path / "good", tmp_path / "other", tmp_path / "junk"
    for path in (good, other):
        ca.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(path)
    junk.write_text("junk")
    for key, client_ca, message in ((other, good, "its unencrypted key"), (good, junk, "holds no PEM certificate")):
        with pytest.raises(ConfigError, match=message):
            tls_credentials(read_config([f"--tls-cert={good}", f"--tls-key={key}", f"--tls-client-ca={client_ca}"]))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_key_that_was_cut_short_is_refused_in_any_encoding(tmp_path, encoding):
    issued, certificate, key = trustme.CA().issue_cert("localhost"), tmp_path / "certificate", tmp_path / "key"
    certificate.write_text(issued.cert_chain_pems[0].bytes().decode(), encoding)
    key.write_text(issued.private_key_pem.bytes().decode()[:100], encoding)
    with pytest.raises(ConfigError, match="its unencrypted key"):
        tls_credentials(read_config([f"--tls-cert={certificate}", f"--tls-key={key}"]))


def assert_refuses(message, *flags):
    run = run_python("-m", "gradwire_server", "--listen", "127.0.0.1:0", *flags)
    assert (run.returncode, run.stdout) == (2, "")
    (line,) = run.stderr.splitlines()
    assert message in line


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--colour", "--colour"),
        ("--listen 0.0.0.0:0", "open to other machines"),
        ("--token-file docs/missing.txt", "missing.txt' cannot be read: No such file"),
        ("--device cuda:99", "--device cuda:99"),
        ("--memory-limit 1MiB --cache-limit 2MiB", "above the memory limit"),
    ],
)
def test_the_process_stops_with_one_line(flags, message):
    assert_refuses(message, *flags.split())


def test_a_live_port_is_not_shared(server, remote):
    assert_refuses("in use", "--listen", server.address)
    assert_serves(remote)


def test_a_live_socket_is_not_taken_over(tmp_path_factory):
    path = tmp_path_factory.mktemp("s") / "a"
    with socket.create_server(str(path), family=socket.AF_UNIX):
        assert_refuses("another server listens there", "--listen", f"unix:{path}")
