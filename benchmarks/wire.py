"""Remote calls beside other remote calls."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

import gradwire
from benchmarks.peers import bare_grpc, ray_actor, tcp_echo, tesseract, torch_rpc
from benchmarks.peers.loss import with_gradient
from benchmarks.timing import Row, interleave, is_installed
from gradwire_protos.sizes import format_size, parse_size

_SIGNAL_LENGTH = 1024
_UP_TO_16_MIB = ("4KiB", "1MiB", "16MiB")


def _rfft_rows(
    remote: gradwire.Client, name: str, step: Callable[..., Any], targets: dict[str, float | None], rounds: int
) -> Iterator[Row]:
    for size, target in targets.items():
        x = torch.randn(parse_size(size) // (4 * _SIGNAL_LENGTH), _SIGNAL_LENGTH, requires_grad=True)
        cotangent = torch.randn(len(x), _SIGNAL_LENGTH // 2 + 1, dtype=torch.complex64)
        steps = {
            "ours": partial(lambda x, cotangent: with_gradient(x, remote.fft.rfft(x), cotangent), x, cotangent),
            "theirs": partial(step, x, cotangent),
        }
        torch.testing.assert_close(steps["ours"](), steps["theirs"](), atol=1e-3, rtol=1e-3)
        yield Row(f"rfft and gradient, {format_size(x.nbytes)}", name, **interleave(steps, rounds), target=target)


def beside_torch_rpc(remote: gradwire.Client, device: str, rounds: int) -> Iterator[Row]:
    with torch_rpc.start(device) as step:
        targets = {"4KiB": 1.3, "1MiB": 1.3, "16MiB": 2.0, "128MiB": 2.0}
        yield from _rfft_rows(remote, "torch.distributed.rpc", step, targets, rounds)


def beside_bare_grpc(remote: gradwire.Client, device: str, rounds: int) -> Iterator[Row]:
    with bare_grpc.start() as step:
        yield from _rfft_rows(remote, "a bare gRPC stream", step, dict.fromkeys(("4KiB", "1MiB"), 1 / 1.1), rounds)


def beside_tesseract(remote: gradwire.Client, device: str, rounds: int) -> Iterator[Row]:
    if is_installed("tesseract_torch"):
        with tesseract.start(device) as step:
            yield from _rfft_rows(remote, "Tesseract", step, dict.fromkeys(_UP_TO_16_MIB, 3.0), rounds)


def beside_ray(remote: gradwire.Client, device: str, rounds: int) -> Iterator[Row]:
    if is_installed("ray"):
        with ray_actor.start(device) as step:
            yield from _rfft_rows(remote, "Ray actor", step, dict.fromkeys(_UP_TO_16_MIB, 1.3), rounds)


def beside_no_offload(remote: gradwire.Client, device: str, rounds: int) -> Iterator[Row]:
    def step(x: torch.Tensor, cotangent: torch.Tensor) -> Any:
        return with_gradient(x, torch.fft.rfft(x), cotangent)

    yield from _rfft_rows(remote, "local torch", step, dict.fromkeys(_UP_TO_16_MIB), rounds)


def beside_tcp_echo(remote: gradwire.Client, device: str, rounds: int) -> Iterator[Row]:
    x = np.random.default_rng(0).standard_normal(32 << 20, np.float32)
    with tcp_echo.start(x.nbytes) as echo:
        np.testing.assert_array_equal(remote.neg(x), -echo(x))
        times = interleave({"ours": lambda: remote.neg(x), "theirs": lambda: echo(x)}, rounds)
    yield Row("neg, 128 MiB", "raw TCP echo", **times, target=1 / 1.5)
