"""Runs what deploy/ and docs/deploy.md ship, changing only addresses, paths and the device."""

import re
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import psutil

import gradwire
from tests.support import needs
from tests.support.servers import ROOT, free_port, shell_environment, wait_until

DEPLOY = ROOT / "deploy"


def replaced(text, replacements):
    for old, new in replacements.items():
        assert old in text, f"{old!r} is no longer in {text}"
        text = text.replace(old, str(new))
    return text


def page_commands(heading):
    """The first shell block under this heading of docs/deploy.md."""
    section = (ROOT / "docs/deploy.md").read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.search(r"```sh\n(.*?)```", section, re.DOTALL)[1]


def run(*command, cwd=ROOT, **environment):
    done = subprocess.run(command, cwd=cwd, env=shell_environment(**environment), capture_output=True, text=True)
    assert done.returncode == 0, f"{command} exited with {done.returncode}:\n{done.stdout}{done.stderr}"
    return done.stdout


def run_shell(script, **options):
    return run("bash", "-euo", "pipefail", "-c", script, **options)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def daemon(command, log, port=None, **options):
    with log.open("w") as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, **options)
    try:
        if port:
            wait_until(lambda: process.poll() is not None or is_listening(port), 120)
        assert process.poll() is None, log.read_text()
        yield process
    finally:
        # Killing nginx's master would leave its workers behind.
        process.terminate()
        try:
            process.wait(10)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


class Secrets:
    """The page's secrets, made for localhost in a folder that stands for the checkout."""

    def __init__(self, checkout):
        needs.program("openssl")
        run_shell(replaced(page_commands("Make the secrets"), {"gpu-box": "localhost"}), cwd=checkout)
        self.checkout = checkout
        self.folder = checkout / "deploy/secrets"
        self.token = (self.folder / "tokens").read_text().strip()

    def connect(self, address, **options):
        options = {"token": self.token, "tls": self.folder / "tls.crt", "timeout": 120, **options}
        return gradwire.connect(by_name(address), **options)


def by_name(address):
    return address.replace("127.0.0.1", "localhost")


@contextmanager
def nginx(folder, secrets, replicas, defaults=""):
    """The address of an nginx with the shipped configuration. `defaults` stand in for nginx's own."""
    port = free_port()
    changes = {
        "stderr warn": "stderr info",
        "/tmp/": f"{folder}/",
        "/run/secrets": secrets.folder,
        "listen 50051": f"listen 127.0.0.1:{port}",
        "\nhttp {": "\nhttp {" + defaults,
        **{f"replica-{number}:50051": replica.address for number, replica in enumerate(replicas)},
    }
    config = folder / "nginx.conf"
    config.write_text(replaced((DEPLOY / "nginx.conf").read_text(), changes))
    command = [needs.program("nginx"), "-e", "stderr", "-c", config, "-g", "daemon off;"]
    with daemon(command, folder / "nginx.log", port):
        yield f"127.0.0.1:{port}"


@contextmanager
def frozen(replicas):
    processes = [psutil.Process(replica.process.pid) for replica in replicas]
    for process in processes:
        process.suspend()
    try:
        # The signal takes effect only once the process is scheduled, and a small call could be answered before that.
        wait_until(lambda: all(process.status() == psutil.STATUS_STOPPED for process in processes))
        yield
    finally:
        for process in processes:
            process.resume()


def check_silent_calls(folder, secrets, replicas, seconds, defaults=""):
    """To a proxy, a frozen replica looks like one that computes."""
    with (
        nginx(folder, secrets, replicas, defaults) as proxy,
        # nginx times a stream that is kept open in one way, and a finished upload in another.
        secrets.connect(proxy) as keeping,
        secrets.connect(proxy, balance="round_robin") as finishing,
        ThreadPoolExecutor() as pool,
    ):
        keeping.neg(np.ones(1))
        with frozen(replicas):
            calls = [pool.submit(remote.neg, np.ones(1)) for remote in (keeping, finishing)]
            time.sleep(seconds)
            assert not any(call.done() for call in calls)
        assert [call.result() for call in calls] == [-1, -1]
    # A retry would hide a cut from the caller.
    assert "timed out" not in (folder / "nginx.log").read_text()
