"""The server's use of the device as a whole: its memory, its streams and its faults."""

import json
import random
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
import torch

import gradwire
from tests.memory.programs import GROUPS
from tests.memory.test_prediction import too_low
from tests.standin.gpu import StandIn
from tests.support.servers import wait_until

GIB = 1 << 30
pytestmark = pytest.mark.usefixtures("no_checkpoints")


TYPES = ["bool", "uint16", "int64", "float16", "bfloat16", "float32", "float64", "complex64"]


@pytest.mark.parametrize(
    ("group", "name"), [*[("quick-ops", name) for name in TYPES], ("solvers", "float32"), ("dense-linalg", "float32")]
)
def test_no_prediction_is_below_the_peak(group, name):
    printed = StandIn(dry=False).fork("server", "tests.standin.survey", group, 0, 1, name)
    rows = [json.loads(line) for line in printed.splitlines()]
    surveyed = {row["ops"][0] for row in rows}
    assert surveyed == GROUPS[group] if name == "float32" else len(surveyed) > len(GROUPS[group]) / 2
    assert too_low(rows, noise=64 << 10) == []


def test_nor_is_one_for_large_operands():
    printed = StandIn(dry=True).fork("server", "tests.standin.large")
    rows = [json.loads(line) for line in printed.splitlines()]
    assert len(rows) > 500 and too_low(rows, noise=64 << 10) == []


@pytest.mark.parametrize("order", ["growing", "shrinking", "shuffled"])
def test_the_process_holds_no_more_of_the_device_than_its_limit(order):
    gpu, sizes = StandIn(dry=True), [int(GIB * share) for share in np.linspace(0.01, 1.5, 40)]
    if order == "shuffled":
        random.Random(0).shuffle(sizes)
    with gpu.serve("--memory-limit", "4GiB") as server, server.connect() as remote:
        kept = []
        for nbytes in sizes[:: -1 if order == "shrinking" else 1]:
            x = torch.rand(nbytes // 4, device=remote.device)
            kept.append((x + x.flip(0)[:1])[: 1 << 20].clone())
            del x
            remote.sync()
        assert remote.stats().replays == 0
        with pytest.raises(gradwire.LimitExceeded, match="3.5 GiB"):
            torch.rand(GIB, device=remote.device).sum().item()
    assert 3 * GIB < gpu.registers.peak_bytes <= 4 * GIB


def test_the_default_limit_counts_only_free_memory():
    gpu = StandIn(dry=True)
    gpu.registers.foreign_bytes = 70 * GIB
    with gpu.serve() as server, server.connect() as remote:
        assert remote.info().memory_limit == pytest.approx(8 * GIB, rel=0.01)


def test_an_outer_product_does_not_go_to_torchs_own_triton_kernel(tmp_path):
    """Its offsets overflow past 2^31 results. It would show as one more compiled kernel in Triton's cache."""
    gpu = StandIn(dry=True)
    environment = {"TRITON_CACHE_DIR": str(tmp_path), "GRADWIRE_SERVER_KERNELS": "plain"}
    with gpu.serve(env=environment) as server, server.connect() as remote, gpu.registers.counting() as counted:
        x = torch.rand(3, 1 << 15, 1, device=remote.device)
        (x @ x.mT).sum().item()
    assert counted.launches and not list(tmp_path.iterdir())


def long_flush(server):
    with server.connect() as remote:
        held = torch.rand(1 << 23, device=remote.device)
        remote.sync()
        return held.shape


def test_a_flush_ends_with_its_kernels_and_short_calls_pass_it(gpu, server, remote):
    x, pinned = remote.put(torch.arange(3.0)), remote.pin(torch.eye(3).to_sparse_csr())
    remote.sparse.mm(pinned, torch.ones(3, 1))
    remote.sync()
    busy, launches = server.metric("gradwire_busy_seconds_total"), gpu.registers.launches
    with ThreadPoolExecutor() as pool:
        gpu.registers.is_stalled = True
        try:
            flush = pool.submit(long_flush, server)
            wait_until(lambda: gpu.registers.launches > launches)
            x += 1
            assert x.tolist() == [1, 2, 3]
            assert remote.sparse.mm(pinned, torch.ones(3, 1)).tolist() == [[1]] * 3
            assert not wait([flush], 0.5).done
        finally:
            gpu.registers.is_stalled = False
        flush.result()
    assert server.metric("gradwire_busy_seconds_total") >= busy + 0.5
    assert (2 * x).tolist() == [2, 4, 6]


def test_a_fault_is_blamed_on_the_flush_that_caused_it():
    gpu = StandIn(dry=True)
    with gpu.serve() as server:
        gpu.registers.has_faulted = True
        with pytest.raises(gradwire.ServerError, match="illegal memory access"):
            long_flush(server)
        assert server.process.wait(30)
