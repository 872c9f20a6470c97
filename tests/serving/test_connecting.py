"""Addresses, right and wrong."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import pytest

import gradwire
from tests.serving.helpers import assert_serves, closed_port


@contextmanager
def silent_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"127.0.0.1:{listener.getsockname()[1]}"


@contextmanager
def other_grpc_service():
    other = grpc.server(ThreadPoolExecutor(1))
    port = other.add_insecure_port("127.0.0.1:0")
    other.start()
    yield f"127.0.0.1:{port}"
    other.stop(0)


def failure_at(address):
    began = time.monotonic()
    with pytest.raises(gradwire.Error) as caught:
        gradwire.connect(address)
    return caught.value, time.monotonic() - began


def test_a_wrong_address_is_an_error_within_10_s_that_names_it(server, tmp_path_factory):
    missing = f"unix:{tmp_path_factory.mktemp('s')}/a"
    with closed_port() as closed, silent_port() as silent, other_grpc_service() as other, ThreadPoolExecutor(5) as pool:
        addresses = [closed, silent, missing, server.metrics_address, other]
        for address, (error, seconds) in zip(addresses, pool.map(failure_at, addresses), strict=True):
            assert isinstance(error, gradwire.ServerError if address == other else gradwire.Unavailable)
            assert address in str(error)
            assert seconds < 10


@pytest.mark.parametrize("form", ["dns:///{0}", "ipv4:{0}", "localhost:{1}", " {0}\n", "{0}, localhost:{1}"])
def test_each_form_of_address_works_from_the_environment(server, monkeypatch, form):
    monkeypatch.setenv("GRADWIRE_ADDRESS", form.format(server.address, server.address.rpartition(":")[2]))
    with gradwire.connect() as remote:
        assert "private" not in repr(remote)
        assert_serves(remote)


def test_a_proxy_variable_does_not_capture_loopback(server, monkeypatch):
    with closed_port() as proxy:
        for name in ("http_proxy", "https_proxy", "grpc_proxy"):
            monkeypatch.setenv(name, f"http://{proxy}")
        for name in ("no_proxy", "no_grpc_proxy"):
            monkeypatch.delenv(name, raising=False)
        with server.connect() as remote:
            assert_serves(remote)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"address": "localhost"}, "expected HOST:PORT"),
        ({"address": "https://localhost:1"}, "tls=True"),
        ({"address": []}, "expected HOST:PORT"),
        ({"address": 50051}, "expected HOST:PORT"),
        ({"address": ["unix:a", "unix:b"]}, "a list of replicas takes HOST:PORT"),
        ({"balance": "random"}, "'sticky' or 'round_robin'"),
        ({"timeout": 0}, "seconds above 0"),
        ({"token": "two words"}, "a token is"),
        ({"tls": "missing.pem"}, "'missing.pem' cannot be read"),
        ({"tls": gradwire.TLS(cert="a.pem")}, "go together"),
    ],
)
def test_a_bad_argument_is_refused(server, options, message):
    with pytest.raises(gradwire.InvalidArgument, match=message):
        gradwire.connect(**{"address": server.address, **options})
