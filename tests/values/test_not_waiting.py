"""Recorded work is sent on without waiting for its reply. A server that has been stopped shows what does wait."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager

import numpy as np
import pytest
import scipy.sparse
import torch

import gradwire
from gradwire.runtime import flow_control
from tests.support.relay import Relay
from tests.support.servers import wait_until


@contextmanager
def stopped(server):
    server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


@pytest.fixture
def whole_window(monkeypatch):
    """Takes the clock out of the window's size."""
    monkeypatch.setattr(flow_control, "_WINDOW_SECONDS", 1e9)


def test_a_future_has_the_values_and_containers_of_its_line(own_server, client):
    x, matrix = client.put((np.arange(3.0), scipy.sparse.eye_array(2, format="csr")))
    model = client.put(torch.nn.Linear(1, 1))
    weight, tree = model.weight.item(), {"view": x[1:], "matrix": matrix, "model": model, "text": "kept"}
    with stopped(own_server):
        future = client.get_async(tree)
        x += 10
        matrix *= 3
        with torch.no_grad():
            model.weight.add_(1)
        tree.clear()
        assert not future.done()
    found = future.result()
    assert (found["view"].tolist(), found["matrix"].sum(), found["text"]) == ([1, 2], 2, "kept")
    assert (found["model"].weight.device.type, found["model"].weight.item()) == ("cpu", weight)
    assert x.tolist() == [10, 11, 12]


def test_a_future_gives_what_get_does(client):
    sparse = torch.sparse_coo_tensor([[2, 0, 2]], [1.0, 2, 3], (3,))
    tree = client.put([sparse, torch.eye(2).to_sparse_csc(), torch.ones(2, 3).t(), torch.ones(2, requires_grad=True)])
    tree += [np.ones(1), client.put(np.ones(2)).sum()]
    assert repr(client.get_async(tree).result()) == repr(client.get(tree))
    assert client.get_async("nothing").result() == "nothing"


@pytest.mark.usefixtures("whole_window", "no_checkpoints")
def test_flushes_go_unanswered_up_to_the_window_and_other_threads_record_meanwhile(own_server, client):
    x, other, futures = client.put(np.zeros(2)), client.put(np.zeros(2)), []
    client.sync()

    def count_up():
        for _ in range(100):
            x[...] += 1
            futures.append(client.get_async(x))

    with ThreadPoolExecutor(2) as pool, stopped(own_server):
        counting = pool.submit(count_up)
        wait_until(lambda: len(futures) == flow_control._MOST_WINDOW)
        reading = pool.submit((other + 1).tolist)
        for _ in range(5):
            other += 1
        assert not wait([counting, reading, *futures], 0.3).done and len(futures) == flow_control._MOST_WINDOW
    assert [future.result()[0] for future in futures] == list(range(1, 101))
    assert (reading.result(), other.tolist()) == ([1, 1], [5, 5])


@pytest.mark.usefixtures("no_checkpoints")
def test_the_next_batch_uploads_while_a_step_runs(start_server):
    # Its relu never ends.
    server = start_server(launcher=("-m", "tests.serving.faulty"))
    with Relay(server.address) as relay:
        client = gradwire.connect(relay.address)
        step = client.get_async(client.relu(client.put(np.ones(2))))
        batch = client.put(np.ones(1 << 20))
        wait_until(lambda: relay.traffic.sent > batch.nbytes)
        assert not step.done()
        client.close()
        assert "has been closed" in str(step.exception(10))


def test_a_checkpoint_downloads_beside_the_work(client, monkeypatch):
    spill, arrived, may_go_on = client._dispatcher.runtime.scheduler.spill, threading.Event(), threading.Event()
    x, plain_copy = client.put(np.zeros(50_000)), spill.copy

    def slow_copy(operand):
        if operand.spec.shape == x.shape:
            arrived.set()
            may_go_on.wait(60)
        return plain_copy(operand)

    monkeypatch.setattr(spill, "copy", slow_copy)
    monkeypatch.setattr("gradwire.runtime.checkpoints.Schedule.is_due", lambda *given: not arrived.is_set())
    for step in range(1, 10):
        x += 1
        assert float(x[0]) == step and arrived.wait(60)
    assert client.stats().checkpoints == 0
    may_go_on.set()
    wait_until(lambda: client.stats().checkpoints == 1)


@pytest.mark.usefixtures("no_checkpoints")
def test_a_loop_that_reads_nothing_is_one_program_sent_at_each_step(own_server, client):
    model, x = client.put((torch.nn.Linear(3, 5), torch.ones(2, 3)))
    optimizer = torch.optim.Adam(model.parameters())

    def train(steps):
        before = client.stats().round_trips, own_server.metric("gradwire_plan_misses_total")
        for _ in range(steps):
            optimizer.zero_grad()
            model(x).sum().backward()
            optimizer.step()
        return client.stats().round_trips - before[0], own_server.metric("gradwire_plan_misses_total") - before[1]

    train(5)
    client.info()
    assert train(30) == (30, 0)


def test_a_callback_can_read_and_the_end_of_a_block_waits_for_it(own_server):
    seen = []
    with own_server.connect() as client:
        x = client.put(np.ones(1))
        with stopped(own_server):
            client.get_async(x * 2).add_done_callback(lambda done: seen.append((x + done.result()).item()))
    assert seen == [3]


def test_a_sparse_result_of_unknown_size_feeds_the_next_flush(client):
    local = scipy.sparse.random_array((30, 30), density=0.05, rng=0, format="csr")
    step = total = client.put(local)
    expected, sums = local, []
    for _ in range(4):
        total, expected = total @ step + step, expected @ local + local
        sums.append((client.get_async(total.sum()), expected.sum()))
    assert [found.result() for found, _ in sums] == pytest.approx([total for _, total in sums])
    assert total.nnz == expected.nnz


def test_a_flush_that_fails_with_nobody_waiting_stops_the_loop_and_loses_nothing(start_server):
    with start_server("--cache-limit", "8MiB").connect() as client:
        x, hoard = client.put(np.zeros(1 << 16)), []
        with pytest.raises(gradwire.LimitExceeded):
            for _ in range(200):
                x += 1
                hoard.append(x * 2)
                client.get_async(x[0])
                client.put(np.zeros(1 << 17))
        steps = len(hoard)
        hoard.clear()
        assert float(x[-1]) == steps
