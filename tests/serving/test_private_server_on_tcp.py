"""The private server where there are no Unix sockets, as on Windows."""

import os
import pickle
import socket
import ssl
import stat
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import grpc
import psutil
import pytest
import trustme

from gradwire.transport import private_names
from gradwire.transport.targets import Target
from tests.serving.helpers import assert_serves
from tests.serving.test_private_server import has_ended
from tests.support.servers import DEVICE, clean_environment, wait_until

WITHOUT_POSIX = Path(__file__).with_name("without_posix")


@contextmanager
def owner_without_posix():
    path = os.pathsep.join(filter(None, [str(WITHOUT_POSIX), os.environ.get("PYTHONPATH")]))
    environment = clean_environment(PYTHONPATH=path, GRADWIRE_SERVER_DEVICE=DEVICE)
    command = [sys.executable, "-u", WITHOUT_POSIX / "owner.py", "spawn"]
    with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as owner:
        try:
            yield owner
        finally:
            owner.kill()


def servers_of(owner):
    return [x for x in psutil.Process(owner.pid).children(recursive=True) if "--private-folder" in x.cmdline()]


@contextmanager
def squatter(port):
    """A TLS server with a certificate of its own for that address. It lists what each caller has sent it."""
    context, heard = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
    context.set_alpn_protocols(["h2"])

    def listen():
        with suppress(OSError):
            while True:
                connection = listener.accept()[0]
                heard.append(b"")
                with suppress(OSError), context.wrap_socket(connection, server_side=True) as stream:
                    heard[-1] = stream.recv(1 << 16)

    with socket.create_server(("127.0.0.1", port)) as listener:
        threading.Thread(target=listen, daemon=True).start()
        yield heard
        listener.shutdown(socket.SHUT_RDWR)


def is_admitted(port, roots, key=None, certificate=None):
    address, options = f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]
    credentials = roots and grpc.ssl_channel_credentials(roots, key, certificate)
    with (
        grpc.secure_channel(address, credentials, options) if roots else grpc.insecure_channel(address, options) as way
    ):
        return way.unary_unary("/grpc.health.v1.Health/Check").future(b"", timeout=20).code() is grpc.StatusCode.OK


def test_it_is_its_owners_alone_through_a_restart_and_ends_with_its_owner():
    with owner_without_posix() as owner:
        *totals, pickled = owner.stdout.readline().split()
        assert [*totals, owner.stdout.readline()] == ["3.0", "10.0", "6.0\n"]
        (first,) = servers_of(owner)
        folder = Path(first.cmdline()[first.cmdline().index("--private-folder") + 1])
        key, certificate, port = ((folder / name).read_bytes() for name in ("key.pem", "certificate.pem", "port"))
        name, port = private_names.tls_name(folder), int(port)
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
        assert key.splitlines()[1] not in bytes.fromhex(pickled) + repr((first.cmdline(), first.environ())).encode()
        assert [x.laddr.port for x in first.net_connections() if x.status == "LISTEN"] == [port]

        stranger = trustme.CA().issue_cert("127.0.0.1")
        assert is_admitted(port, certificate, key, certificate)
        assert not is_admitted(port, None)
        assert not is_admitted(port, certificate)
        assert not is_admitted(port, certificate, stranger.private_key_pem.bytes(), stranger.cert_chain_pems[0].bytes())
        with pickle.loads(bytes.fromhex(pickled)) as copy:
            assert_serves(copy)
            assert copy.info().cache_entries > 0

        first.kill()
        wait_until(lambda: has_ended(first) and first.num_threads() == 1)
        with squatter(port) as heard:
            assert private_names.serving(name, Target((), "sticky")) is None
            print(file=owner.stdin, flush=True)
            assert [owner.stdout.readline(), owner.stdout.readline()] == ["3.0 15.0 6.0\n", "80\n"]
        assert len(heard) > 1 and not any(heard)
        # The worker has followed, and has not started a server of its own. The solver has had its helper.
        (second,) = servers_of(owner)
        assert second.children()
    wait_until(lambda: has_ended(second))
    assert not folder.exists()


@pytest.mark.parametrize("is_swapped", [False, True])
def test_a_folder_counts_only_with_the_certificate_that_the_name_gives(tmp_path, is_swapped):
    for name, text in {"certificate.pem": "ours", "key.pem": "key", "port": "1"}.items():
        (tmp_path / name).write_text(text)
    name = private_names.tls_name(tmp_path)
    if is_swapped:
        (tmp_path / "certificate.pem").write_text("theirs")
    assert (private_names.located(name, Target((), "sticky")) is None) == is_swapped
