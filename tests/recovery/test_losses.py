"""A lost server loses nothing, whenever it is lost."""

import multiprocessing
import pickle
import resource
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import scipy.sparse

import gradwire
from gradwire.graph.values import Pending
from gradwire.runtime.scheduler import Scheduler
from tests.recovery.phoenix import Phoenix, cut_at
from tests.support.servers import wait_until

RANDOM = np.random.default_rng(0)
GRAPH = scipy.sparse.random_array((400, 400), density=0.02, dtype=np.float32, rng=0, format="csr")
START, BATCHES = RANDOM.normal(size=(400, 200)).astype("f4"), RANDOM.normal(size=(7, 200)).astype("f4")


def train(remote, steps=5):
    """Sums in float32 whose bits depend on their order, sparse and dense state, a view, and a batch for each step."""
    graph, w = remote.put((GRAPH, START))
    reach, top, losses = graph, w[:3], []
    for step in range(steps):
        batch = BATCHES[step % len(BATCHES)]
        loss, slope = remote.value_and_grad(lambda w, batch: (remote.tanh(graph @ w + batch) ** 2).mean())(w, batch)
        w -= 50 * slope
        top *= 0.99
        reach = remote.add(remote.mul(reach, 0.5), remote.t(graph))
        losses.append(float(loss + remote.sum(reach)))
    w, reach = remote.get((w, reach))
    return losses, w.tobytes(), reach.data.tobytes()


def test_a_kill_at_every_phase_of_flushes_checkpoints_and_replays(phoenix, checkpoint_every):
    checkpoint_every(3)
    with cut_at(phoenix, ()) as (client, wire):
        expected, blocks = train(client), wire.blocks
        wait_until(lambda: client.stats().checkpoints)
    replays, deaths = 0, phoenix.deaths
    for first in range(1, blocks):
        # The second kill falls within the recovery from the first, at another point of it each time.
        with cut_at(phoenix, (first, first + 3 + first % 7)) as (client, _):
            assert train(client) == expected, f"after a kill at block {first}"
            replays += client.stats().replays
    assert phoenix.deaths - deaths > blocks and replays > blocks // 2


def test_a_run_under_steady_kills_gives_the_same_bits(phoenix, client):
    expected = train(client, 300)
    with phoenix.connect() as disturbed, phoenix.struck_every(2):
        while disturbed.stats().replays < 3:
            assert train(disturbed, 300) == expected


def test_a_server_that_dies_sooner_than_a_checkpoint_falls_due_still_gets_the_work_done(phoenix):
    with cut_at(phoenix, range(300, 100_000, 300)) as (client, _):
        x = client.put(np.zeros(3))
        for _ in range(800):
            x += 1
            client.sync()
        assert x.tolist() == [800] * 3
        assert client.stats().replays >= 3


@pytest.mark.filterwarnings("ignore:a pin")
@pytest.mark.usefixtures("no_checkpoints")
def test_a_crowd_that_evicts_everything_after_each_call_still_lets_the_work_get_done(start_server, monkeypatch):
    server, settle = start_server("--cache-limit", 1 << 20, "--cache-idle", 1e-6), Scheduler._settle

    def evict_and_settle(*given):
        crowd.pin(np.ones((1 << 17) - 300)).release()
        settle(*given)

    with server.connect() as client, server.connect() as crowd:
        expected = train(client, 4)
        monkeypatch.setattr(Scheduler, "_settle", evict_and_settle)
        assert train(client, 4) == expected
        assert client.stats().replays >= 4


def test_a_server_that_never_lives_long_enough_is_an_error_and_loses_nothing(phoenix, checkpoint_every, monkeypatch):
    monkeypatch.setattr("gradwire.runtime.lineage._LOSSES_IN_A_ROW", 2)
    checkpoint_every(10**9)
    with cut_at(phoenix, range(81, 10_000, 20)) as (client, wire):
        x = client.put(np.zeros(3))
        with pytest.raises(gradwire.Unavailable, match="3 times in a row"):
            for steps in range(1, 100):  # noqa: B007
                x += 1
                client.sync()
        wire.fatal.clear()
        assert x.tolist() == [steps] * 3


def test_values_move_to_another_replica(phoenix, client):
    expected = train(client, 12)
    with Phoenix() as other, gradwire.connect([phoenix.address, other.address]) as moving:
        x = moving.put(START) * 2
        for turn in range(4):
            x += 1
            moving.sync()
            # Stopped, the supervisor cannot bring its server back, so the client has to move.
            down = (phoenix, other)[turn % 2]
            down.process.send_signal(signal.SIGSTOP)
            down.serving()[0].kill()
            try:
                assert train(moving, 12) == expected
                assert float(x[0, 0]) == pytest.approx(2 * START[0, 0] + turn + 1)
            finally:
                down.process.send_signal(signal.SIGCONT)
        assert moving.stats().replays >= 3


def test_a_replay_needs_no_more_room_than_the_run_did(checkpoint_every):
    checkpoint_every(10**9)
    with Phoenix("--cache-limit", "7MiB") as server, server.connect() as client:
        x = client.put(np.zeros(1 << 18))
        for step in range(20):
            x = x + np.full(1 << 18, step)
            client.sync()
        server.strike()
        assert (float(x[-1]), client.stats().replays) == (190, 1)


def test_threads_recover_together(phoenix, client):
    expected = train(client, 60)
    with phoenix.struck_every(1.5), ThreadPoolExecutor(3) as pool:
        while client.stats().replays < 2:
            # Each thread's flush takes the others' ops along, which changes no value by more than a rounding.
            for losses, *_ in pool.map(train, [client] * 3, [60] * 3):
                assert losses == pytest.approx(expected[0], rel=1e-5)


def _in_child(client, x, pending, pipe):
    x += pending
    pipe.send(x.tolist())
    pipe.recv()
    x += 1
    pipe.send(x.tolist())
    client.close()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_parent_and_child_each_keep_their_values_after_a_fork(phoenix, client):
    x = client.put(np.ones(3)) * 2
    client.sync()
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    child = context.Process(target=_in_child, args=(client, x, x * 10, theirs))
    child.start()
    try:
        assert ours.poll(60) and ours.recv() == [22] * 3
        assert ((x + 1).tolist(), client.stats().replays) == ([3] * 3, 0)
        phoenix.strike()
        ours.send(None)
        assert ours.poll(60) and ours.recv() == [23] * 3
        child.join(60)
    finally:
        child.kill()
    assert (child.exitcode, (x + 2).tolist()) == (0, [4] * 3)


def test_a_pickle_outlives_its_client_and_its_server(phoenix):
    with phoenix.connect() as client:
        saved = pickle.dumps({"w": client.put(START) * 2, "graph": client.neg(client.put(GRAPH))})
    phoenix.strike()
    loaded = pickle.loads(saved)
    product = loaded["graph"] @ loaded["w"]
    np.testing.assert_allclose(np.asarray(product), -2 * GRAPH @ START, atol=1e-5)


def test_an_interrupted_read_loses_nothing(client):
    x = client.put(np.full((512, 512), 1 / 512))
    client.sync()
    for _ in range(60):
        x = x @ x
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    timer = threading.Timer(0.1, signal.pthread_kill, (threading.get_ident(), signal.SIGVTALRM))
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            while True:
                client.sync()
    finally:
        timer.join()
        signal.signal(signal.SIGVTALRM, previous)
    assert float(x.sum()) == 512


def test_without_recovery_a_lost_value_says_so_and_new_ones_work(phoenix):
    with phoenix.connect(recover=False) as client:
        constant = client.put(START)
        x = constant * 2
        client.sync()
        phoenix.strike()
        fresh = client.put(np.ones(2)) + 1
        for lost in (x + 1, x, constant):
            with pytest.raises(gradwire.StateLost, match="recover=False"):
                client.get(lost)
        assert fresh.tolist() == [2, 2]
        assert (client.stats().checkpoints, client.stats().replays) == (0, 0)


def test_where_a_recording_is_cut_does_not_depend_on_checkpoints(client, checkpoint_every):
    def flushes_of_a_run():
        big = client.put(START) * 2
        small = big.sum()
        client.sync()
        before, x = client.stats(), client.put(np.zeros(2))
        for value in (big, small, big, small):
            x = x + 1
            client.get(value)
            yield x._cell.ref.value.state is Pending.RECORDED
        assert client.stats().replays == before.replays

    checkpoint_every(10**9)
    without = list(flushes_of_a_run())
    checkpoint_every(1)
    assert list(flushes_of_a_run()) == without == [True] * 4


def test_more_large_values_come_back_than_the_client_has_file_descriptors(phoenix, client):
    parts = client.put([np.full(1 << 15, 1.0 * number) for number in range(300)])
    phoenix.strike()
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (psutil.Process().num_fds() + 100, limits[1]))
    try:
        assert float(sum(parts)[0]) == sum(range(300))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
