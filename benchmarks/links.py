"""An upload over a simulated link of 1 Gbit/s and 100 ms, beside what the link itself allows."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import gradwire
from benchmarks.offload import slow_link
from benchmarks.timing import Row, Times, interleave
from tests.deploy.harness import Secrets, nginx
from tests.support.servers import Server

_LINK_BYTES_PER_SECOND = 125e6
_TARGET_BYTES_PER_SECOND = 90e6


def _row(route: str, remote: gradwire.Client, rounds: int) -> Row:
    x = np.ones(32 << 20)
    np.testing.assert_equal(remote.sum(x), len(x))
    ours = interleave({"ours": lambda: remote.sum(x)}, min(rounds, 3))["ours"]
    work = f"upload of 256 MiB at 100 ms, {route}: {x.nbytes / ours.median / 1e6:.0f} MB/s"
    ideal = Times(x.nbytes / _LINK_BYTES_PER_SECOND, 0)
    return Row(work, "the link's rate", ours, ideal, _TARGET_BYTES_PER_SECOND / _LINK_BYTES_PER_SECOND)


def uploads(_: Any, device: str, rounds: int) -> Iterator[Row]:
    with Server("--device", device) as server:
        with slow_link(server.address, round_trip=0.1) as far, gradwire.connect(far) as remote:
            yield _row("direct", remote, rounds)
        if not shutil.which("nginx"):
            print("Left out, because it is not installed: nginx")
            return
        with tempfile.TemporaryDirectory() as folder:
            secrets = Secrets(Path(folder))
            with (
                nginx(Path(folder), secrets, [server, server]) as proxy,
                slow_link(proxy, round_trip=0.1) as far,
                secrets.connect(far) as remote,
            ):
                yield _row("through nginx with TLS", remote, rounds)
