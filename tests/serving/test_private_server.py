"""The server that a client starts for itself."""

import stat
from pathlib import Path

import numpy as np
import psutil
import pytest

import gradwire
from tests.serving.helpers import assert_serves, script
from tests.support.servers import DEVICE, wait_until


def private_servers(parent):
    def command_of(child):
        try:
            return " ".join(child.cmdline())
        except psutil.NoSuchProcess:
            return ""

    return [child for child in parent.children() if "gradwire_server --listen unix:" in command_of(child)]


def folder_of(process):
    return Path(next(word for word in process.cmdline() if word.startswith("unix:")).removeprefix("unix:")).parent


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_it_starts_on_demand_is_its_owners_alone_restarts_and_ends_on_close(monkeypatch):
    monkeypatch.setenv("GRADWIRE_SERVER_DEVICE", DEVICE)
    monkeypatch.setenv("GRADWIRE_SERVER_MEMORY_LIMIT", "300MiB")
    # Meant for a shared server, so they must not reach this one.
    monkeypatch.setenv("GRADWIRE_SERVER_TOKEN_FILE", "missing.txt")
    monkeypatch.setenv("GRADWIRE_SERVER_METRICS_LISTEN", "127.0.0.1:0")
    others = set(private_servers(psutil.Process()))

    def ours():
        return set(private_servers(psutil.Process())) - others

    with gradwire.connect() as remote:
        assert not ours()
        pin = remote.pin(np.ones(3))
        assert remote.info().memory_limit == 300 << 20
        (first,) = ours()
        folder = folder_of(first)
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
        assert not first.net_connections("inet")
        first.kill()
        assert remote.sum(pin) == 3
        (second,) = ours()
    assert has_ended(second)
    assert not folder.exists()
    with pytest.raises(gradwire.Unavailable, match="closed"):
        assert_serves(remote)


def test_it_ends_with_a_killed_client_but_not_with_the_clients_child(tmp_path):
    source = """
        import os, signal, sys, numpy as np, gradwire
        remote = gradwire.connect()
        pin = remote.pin(np.ones(3))
        if os.fork() == 0:
            print(remote.sum(pin))
            remote.close()
            sys.exit()
        os.wait()
        print(remote.info().cache_entries)
        signal.pause()
    """
    # Too long a folder for a socket's path.
    (deep := tmp_path / ("d" * 120)).mkdir()
    with script(source, GRADWIRE_SERVER_DEVICE=DEVICE, TMPDIR=str(deep)) as client:
        assert [client.stdout.readline(), client.stdout.readline()] == ["3.0\n", "1\n"]
        (server,) = private_servers(psutil.Process(client.pid))
        folder = folder_of(server)
    wait_until(lambda: has_ended(server))
    assert not folder.exists()


def test_a_failure_to_start_gives_the_servers_reason(monkeypatch):
    monkeypatch.setenv("GRADWIRE_SERVER_DEVICE", "tpu")
    with gradwire.connect() as remote, pytest.raises(gradwire.Unavailable, match="did not start: .*'tpu'"):
        assert_serves(remote)
