"""tesseract-core over HTTP with base64 arrays, its fastest encoding that needs no shared disk."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from benchmarks.peers.loss import with_gradient
from tests.support.servers import free_port


@contextmanager
def start(device: str) -> Iterator[Callable[..., Any]]:
    from tesseract_core import Tesseract
    from tesseract_torch import apply_tesseract

    port, here = free_port(), Path(__file__).resolve()
    command = [Path(sys.executable).with_name("tesseract-runtime"), "serve", "--host", "127.0.0.1", "--port", str(port)]
    environment = {
        **os.environ,
        "PYTHONPATH": str(here.parents[2]),
        "BENCHMARK_DEVICE": device,
        "TESSERACT_API_PATH": str(here.with_name("tesseract_api.py")),
        "TESSERACT_OUTPUT_FORMAT": "json+base64",
    }
    tesseract = Tesseract.from_url(f"http://127.0.0.1:{port}")

    def step(x: Tensor, cotangent: Tensor) -> tuple[Tensor, Tensor]:
        pairs = apply_tesseract(tesseract, {"x": x})["spectrum"]
        return with_gradient(x, torch.view_as_complex(pairs.unflatten(1, (-1, 2))), cotangent)

    # It makes a folder for each call, which costs least in memory.
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.path.isdir("/dev/shm") else None) as folder:
        server = subprocess.Popen(
            command, env=environment, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        try:
            while server.poll() is None:
                with suppress(OSError):
                    tesseract.health()
                    break
                time.sleep(0.2)
            yield step
        finally:
            server.terminate()
            server.wait()
