"""The models and matrices that are too large for the quick tests."""

import time
from contextlib import ExitStack
from functools import partial

import gradwire
from tests.serving.helpers import run_python
from tests.support import needs
from tests.support.servers import DEVICE, Server, peak_resident_bytes
from tests.torch_device import models
from tests.torch_device.following import assert_follows, losses_of, started


def test_a_recommender_with_100_000_embeddings(start_server):
    needs.free_memory(3)
    job = partial(models.recommender, 100_000, 300_000, batch=2048)
    assert_follows(start_server(), job, steps=6, batch_bytes=3 * 2048 * 8)


def test_the_second_derivative_of_a_million_squared_fits_in_2_gb(start_server):
    needs.free_memory(3)
    server = start_server("--memory-limit", "1900MiB", fresh=True)
    done = run_python("-m", "tests.torch_slow.million", server.address)
    assert done.returncode == 0, done.stderr[-3000:]
    # CUDA's libraries dwarf the data, so there the server's limit is the check.
    assert int(done.stdout) + (peak_resident_bytes(server.process.pid) if DEVICE == "cpu" else 0) < 2e9


def test_three_replicas_that_are_killed_in_turn_give_the_same_losses():
    job = partial(models.graph_network_on_cora, needs.shared_data("cora.npz"), dropout=0.5)
    with ExitStack() as stack:
        replicas = [stack.enter_context(Server("--metrics-listen", "127.0.0.1:0")) for _ in range(3)]
        remote = stack.enter_context(gradwire.connect([replica.address for replica in replicas], timeout=120))
        step, found, kills, last_kill = started(job, remote.put), [], 0, time.monotonic()
        while kills < 4:
            found.append(step())
            if time.monotonic() - last_kill > 2:
                # Only the death of the replica in use loses anything.
                in_use = max(replicas, key=lambda replica: replica.metric("gradwire_calls_total", rpc="Flush"))
                in_use.kill()
                found.append(step())
                in_use.start()
                kills, last_kill = kills + 1, time.monotonic()
        assert remote.stats().replays + remote.stats().checkpoints >= kills and remote.stats().replays
        with replicas[0].connect() as undisturbed:
            assert found == losses_of(job, len(found), undisturbed.put)
