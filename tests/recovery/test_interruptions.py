"""Whatever interrupts a client, and wherever, its values stay whole and its process ends."""

import itertools
import json
import signal
from contextlib import suppress

import numpy as np
import pytest
import torch

import gradwire
from gradwire.runtime import flow_control
from gradwire.transport.forking import gate
from tests.recovery.model import at_line, interrupt
from tests.serving.helpers import run_python
from tests.torch_device import models
from tests.torch_device.following import started


@pytest.mark.parametrize("seed", range(2))
def test_a_random_program_under_every_disturbance_matches_numpy(seed):
    run = run_python("-m", "tests.recovery.model", seed, 500)
    assert run.returncode == 0, run.stderr
    counts = json.loads(run.stdout)
    happenings = ("kill", "evict", "timeouts", "bad_index", "replays", "checkpoints", "sync, through every line")
    assert all(counts.get(name) for name in (*happenings, "read, through every line")), counts


def failed_read(client, x):
    with pytest.raises(gradwire.InvalidArgument):
        client.get(x)


def call_on_a_new_stream(client, x):
    # As after an outage.
    with gate:
        client._dispatcher.connection.link().close_idle()
    client.neg(np.ones(2))


FLUSHES = {
    "read": lambda client, x: client.get(x),
    "future": lambda client, x: client.get_async(x).result(),
    "sync": lambda client, x: client.sync(),
    "put": lambda client, x: client.put(np.zeros(1 << 17)),
    "direct call": lambda client, x: client.neg(np.ones(2)),
    "direct call on a new stream": call_on_a_new_stream,
    "failed read": failed_read,
}


@pytest.mark.parametrize("happening", ["Ctrl-C", "a handler that reads"])
@pytest.mark.parametrize("way", FLUSHES)
def test_at_each_line_in_turn(client, way, happening):
    x, other, far = client.put((np.zeros(2), np.zeros(2), np.array([2, 2])))

    def read_other():
        assert (other + 1).tolist() == [line + 2] * 2

    for line in itertools.count():
        x += 1
        other += 1
        if way == "failed read":
            x += x[far]
        with suppress(KeyboardInterrupt), at_line(line, interrupt if happening == "Ctrl-C" else read_other) as reached:
            FLUSHES[way](client, x)
        if way == "failed read":
            with suppress(gradwire.InvalidArgument):
                client.get(x)
        assert (x * 1).tolist() == [line + 1] * 2, f"after line {line}, in {reached}"
        if not reached:
            break
    assert line > 20


STORM = """
import random, signal, sys
import numpy as np
import gradwire

remote, is_armed, interrupts, reads = gradwire.connect(sys.argv[1]), False, 0, 0
pair, ones = (remote.put(np.zeros(3)), 0), np.ones(3)
remote.sync()

def on_alarm(number, frame):
    global is_armed, reads
    if is_armed:
        is_armed = False
        if random.random() < 0.8:
            raise KeyboardInterrupt
        reads += 1
        assert (pair[0] * 2).tolist() == [2 * pair[1]] * 3

signal.signal(signal.SIGALRM, on_alarm)
random.seed(0)
while interrupts < 2000:
    try:
        is_armed = True
        signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 4e-3))
        while is_armed:
            pair = pair[0] + ones, pair[1] + 1
            random.choice((remote.get, remote.get_async, lambda x: remote.get_async(x).result()))(pair[0])
            assert remote.neg(ones).tolist() == [-1] * 3
    except KeyboardInterrupt:
        interrupts += 1
assert pair[0].tolist() == [pair[1]] * 3
print(reads)
"""


def test_2000_interrupts_and_handlers_that_read_and_then_the_process_ends(start_server):
    server = start_server("--metrics-listen", "127.0.0.1:0")
    run = run_python("-c", STORM, server.address)
    assert run.returncode == 0 and int(run.stdout) > 100, run.stderr
    assert server.metric("gradwire_cache_entries") == 0


@pytest.mark.parametrize("unanswered", [2, 16, 30])
def test_kills_with_many_flushes_unanswered_give_the_same_bits(phoenix, checkpoint_every, monkeypatch, unanswered):
    monkeypatch.setattr(flow_control, "_WINDOW_SECONDS", 1e9)
    checkpoint_every(25)

    def train(client, is_disturbed):
        job = models.language_model(16, 8, 2, vocabulary=50)
        step, losses = started(lambda: job, client.put), []
        for _ in range(3):
            # A read also waits out the recovery, during which only one flush at a time may be unanswered.
            losses += [step(), step()]
            if is_disturbed:
                phoenix.serving()[0].send_signal(signal.SIGSTOP)
            futures = [client.get_async(step(is_read=False)) for _ in range(unanswered)]
            if is_disturbed:
                assert not any(future.done() for future in futures)
                phoenix.strike()
            losses += [future.result().item() for future in futures]
        return losses, [x.detach().numpy().tobytes() for x in client.get(job.model).parameters()]

    with phoenix.connect() as calm, phoenix.connect() as disturbed:
        torch.manual_seed(0)
        expected = train(calm, False)
        torch.manual_seed(0)
        assert train(disturbed, True) == expected
        assert disturbed.stats().replays >= 1
