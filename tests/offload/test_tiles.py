"""Calls larger than the server's memory, cut into tiles; and progress bars."""

import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest
import torch

import gradwire
from gradwire_protos.errors import FAILURE_TRAILER
from gradwire_protos.v1.ops_pb2 import UnaryRequest
from gradwire_protos.v1.service_pb2 import Failure
from gradwire_protos.wire.failures import read_error
from tests.recovery.phoenix import Phoenix, cut_at
from tests.serving import raw
from tests.serving.helpers import METRICS, run_python
from tests.support import needs
from tests.support.relay import Relay
from tests.support.servers import Server, clean_environment

TINY = ("--memory-limit", "4MiB")
SHAPE = (6, 50, 1_000)


@pytest.fixture(scope="module")
def tiny():
    with Server(*TINY, *METRICS) as server:
        yield server


def with_gaps(*shape):
    random = np.random.default_rng(0)
    return np.where(random.random(shape) < 0.1, np.nan, random.normal(size=shape))


CALLS = {
    "median of the first dim": (lambda r, x, y: r.nanmedian(x, 0, mode="min"), lambda x, y: x.nanmedian(0).values),
    "sum of two dims": (lambda r, x, y: r.sum(x, (0, 2), True), lambda x, y: x.sum((0, 2), True)),
    "std": (lambda r, x, y: r.std(x, -1), lambda x, y: x.std(-1)),
    "quantiles": (
        lambda r, x, y: r.quantile(x, torch.tensor([0.1, 0.7]).double(), 1),
        lambda x, y: x.quantile(torch.tensor([0.1, 0.7]).double(), 1),
    ),
    "rfft": (lambda r, x, y: r.fft.rfft(x, n=900), lambda x, y: torch.fft.rfft(x, n=900)),
    "fft2 of outer dims": (lambda r, x, y: r.fft.fft2(x, dim=(0, 1)), lambda x, y: torch.fft.fft2(x, dim=(0, 1))),
    "cumsum": (lambda r, x, y: r.cumsum(x, 0), lambda x, y: x.cumsum(0)),
    "a product that broadcasts": (lambda r, x, y: r.mul(r.tanh(y), x), lambda x, y: y.tanh() * x),
    "fused": (
        lambda r, x, y: r.fuse(lambda x, y: r.mean(r.sin(x * y) + 1, 1))(x, y),
        lambda x, y: ((x * y).sin() + 1).mean(1),
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_tiles_give_torchs_values_and_two_orders_of_gradient(tiny, name):
    call, reference = CALLS[name]
    x, y = (torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in (SHAPE, (50, 1)))

    def derivatives(result):
        torch.manual_seed(1)
        found, output = [result], result
        for _ in range(2):
            output = output * output.conj()
            found += torch.autograd.grad(
                output, (x, y), torch.randn(output.shape, dtype=output.dtype), create_graph=True, allow_unused=True
            )
            output = found[-2]
        return found

    with tiny.connect() as remote:
        result = call(remote, x, y)
        assert remote.stats().round_trips > 4
        torch.testing.assert_close(derivatives(result), derivatives(reference(x, y)))


@pytest.mark.parametrize(
    ("shape", "size", "mode"),
    [((300, 300), (9, 6), mode) for mode in ("reflect", "wrap", "constant")] + [((90_000,), (100,), "mirror")],
)
def test_a_running_median_goes_as_tiles_that_overlap(tiny, remote, shape, size, mode):
    def twice(client, x):
        once = client.nanmedian_filter(x, size, mode=mode, origin=2)
        return x - client.nanmedian_filter(once * 2, 3, mode=mode)

    def with_gradient(client):
        x = torch.tensor(with_gaps(*shape).round(1), requires_grad=True)
        result = client.fuse(lambda x: twice(client, x))(x)
        return result, torch.autograd.grad(result, x, torch.arange(x.numel()).view(shape).double())

    with tiny.connect() as small:
        found, stats = with_gradient(small), small.stats()
    torch.testing.assert_close(found, with_gradient(remote), rtol=0, atol=0, equal_nan=True)
    assert stats.round_trips > 8


def test_margins_are_not_cut_where_they_would_be_wrong(tiny):
    """A tile can have only one kind of edge, and a sum over tiles would count their margins twice."""
    x, scale = torch.randn(90_000, dtype=torch.float64), torch.ones((), requires_grad=True)
    with tiny.connect() as remote:
        with pytest.raises(gradwire.LimitExceeded, match="cannot be cut into tiles"):
            remote.fuse(lambda x: remote.nanmedian_filter(remote.nanmedian_filter(x, 3), 3, mode="wrap"))(x)
        scaled = remote.fuse(lambda x, scale: remote.nanmedian_filter(x * scale, 3))(x, scale)
        with pytest.raises(gradwire.LimitExceeded, match="cannot be cut into tiles"):
            scaled.sum().backward()


@pytest.mark.parametrize("order", ["C", "F"])
def test_the_median_of_a_mapped_stack_and_its_indices(tiny, tmp_path, order):
    stack = with_gaps(7, 200, 300).astype(">f4")
    mapped = np.memmap(tmp_path / "stack", stack.dtype, "w+", shape=stack.shape, order=order)
    mapped[...] = stack
    with tiny.connect() as remote:
        median, indices = remote.nanmedian(mapped, 0, return_indices=True)
    np.testing.assert_array_equal(median, np.nanmedian(stack, 0))
    np.testing.assert_array_equal(np.take_along_axis(stack, indices.transpose(2, 0, 1), 0).mean(0), median)


def test_a_summed_gradient_keeps_its_type(tiny):
    x, scale = torch.full((600, 2_000), 3.0).bfloat16(), torch.ones((), dtype=torch.bfloat16, requires_grad=True)
    with tiny.connect() as remote:
        remote.mul(x, scale).backward(torch.ones_like(x))
    torch.testing.assert_close(scale.grad, torch.tensor(3.6e6).bfloat16())


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda r, x: r.nanmedian(x), "cannot be cut into tiles.*--memory-limit"),
        (lambda r, x: r.fft.rfft(x.reshape(2, -1)), r"even for the smallest tile, of shape \(1, 500000\).*shorter"),
    ],
)
def test_where_no_cut_helps_the_refusal_says_what_would(tiny, call, advice):
    with tiny.connect() as remote, pytest.raises(gradwire.LimitExceeded, match=f"needs .*MiB.*4 MiB.*{advice}"):
        call(remote, np.ones(10**6))


def test_only_a_refusal_for_want_of_memory_says_so(tiny):
    too_deep = raw.call(tiny.address, "AbsForward", UnaryRequest(x=raw.dense([1], shape=[1] * 25)))
    too_large = raw.call(tiny.address, "AbsForward", UnaryRequest(x=raw.announced(1 << 30)))
    facts = [Failure.FromString(dict(error.trailing_metadata())[FAILURE_TRAILER]) for error in (too_deep, too_large)]
    assert [read_error("limit-exceeded", "memory", each).lacks_memory for each in facts] == [False, True]


def test_an_error_in_one_tile_is_the_calls(tiny):
    divisors = np.ones(10**6, int)
    divisors[-1] = 0
    with tiny.connect() as remote, pytest.raises(gradwire.InvalidArgument, match="remainder"):
        remote.remainder(divisors, divisors)


def test_tiles_spread_over_replicas(tiny, start_server):
    replicas, x = (tiny, start_server(*TINY, *METRICS)), with_gaps(10**6)
    before = tiny.metric("gradwire_calls_total", rpc="NegForward")
    with gradwire.connect([server.address for server in replicas], balance="round_robin") as remote:
        np.testing.assert_array_equal(remote.neg(x), -x)
    first, second = (server.metric("gradwire_calls_total", rpc="NegForward") for server in replicas)
    assert min(first - before, second) > (first - before + second) / 4


def test_a_lost_server_costs_only_the_tiles_under_way():
    x = with_gaps(4 << 20)
    with Phoenix("--memory-limit", "16MiB") as server, cut_at(server, [200]) as (remote, wire):
        np.testing.assert_array_equal(remote.neg(x), -x)
        assert server.deaths == 1
        assert wire.sent < 1.2 * x.nbytes


# The environment variable makes this the full-size check: a stack of 4 GiB through a server of 256 MiB.
MEBIBYTES = int(os.environ.get("GRADWIRE_TEST_STACK_MIB", 256))
MAPPED = """
import json, sys, threading, time
import numpy as np
import gradwire

def own_memory():
    return int(open("/proc/self/status").read().partition("RssAnon:")[2].split()[0]) << 10

def watch():
    while True:
        peak[0] = max(peak[0], own_memory())
        time.sleep(0.01)

stack, remote = np.load(sys.argv[2], mmap_mode="r"), gradwire.connect(sys.argv[1])
peak, growth = [idle := own_memory()], []
threading.Thread(target=watch, daemon=True).start()
median = remote.nanmedian(stack, 0)
growth.append(peak[0] - idle)
rows = np.linspace(0, stack.shape[1] - 1, 64, dtype=int)
assert np.array_equal(median[rows], np.nanmedian(stack[:, rows], 0))
spectrum, pullback = remote.vjp(remote.fft.rfft, signals := np.load(sys.argv[3], mmap_mode="r"))
(gradient,) = pullback(spectrum)
growth.append(peak[0] - idle)
for row in (0, -1):
    expected = np.fft.rfft(signals[row, :9])
    assert np.allclose(spectrum[row, :9], expected, atol=1e-2)
    assert np.allclose(gradient[row, :9], 2048 * np.fft.ifft(expected, 2048).real, atol=1)
print(json.dumps(growth))
"""


@pytest.mark.slow
def test_a_mapped_stack_many_times_the_limit_takes_little_of_the_clients_memory(start_server, tmp_path):
    needs.linux()
    files = tmp_path / "stack.npy", tmp_path / "signals.npy"
    frame = with_gaps(MEBIBYTES * 4, 2048).astype(np.float32)
    for file, values in zip(files, (frame, np.nan_to_num(frame)), strict=True):
        stack = np.lib.format.open_memmap(file, "w+", np.float32, (32, *frame.shape))
        for number in range(len(stack)):
            stack[number] = np.roll(values, 7 * number * number + number)
    server = start_server("--memory-limit", f"{max(MEBIBYTES // 16, 32)}MiB")
    run = run_python("-c", MAPPED, server.address, *files)
    for file in files:
        file.unlink()
    assert run.returncode == 0, run.stderr
    assert max(json.loads(run.stdout)) < (MEBIBYTES // 16 + 160) << 20


SLOW_UPLOAD = """
import sys
import numpy as np
import gradwire
from gradwire.transport import progress

progress._SHOWN_AFTER_SECONDS = 0.2
with gradwire.connect(sys.argv[1], progress=eval(sys.argv[2])) as remote:
    assert remote.neg(np.ones(3)).sum() == -3
    assert remote.neg(np.ones(1 << 19)).sum() == -(1 << 19)
"""


@pytest.mark.parametrize(
    ("progress", "is_terminal", "is_shown"),
    [(None, True, True), (None, False, False), (True, False, True), (False, True, False)],
)
def test_a_long_transfer_shows_a_bar_on_a_terminal_unless_forced(server, progress, is_terminal, is_shown):
    reader, writer = pty.openpty() if is_terminal else os.pipe()
    with Relay(server.address, bits_per_second=8e7) as slow:
        command = [sys.executable, "-c", SLOW_UPLOAD, slow.address, repr(progress)]
        with subprocess.Popen(command, stderr=writer, env=clean_environment(TQDM_NCOLS="80", TQDM_NROWS="24")) as run:
            os.close(writer)
            shown = b""
            with suppress(OSError):
                while block := os.read(reader, 1 << 16):
                    shown += block
    os.close(reader)
    assert run.returncode == 0, shown
    assert (b"gradwire:" in shown and b"/8.00M" in shown) if is_shown else shown == b""
