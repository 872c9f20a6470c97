"""A loop on the server outlives that server."""

import time

import numpy as np
import torch
from numpy.testing import assert_array_equal
from torch.nn import functional

from tests.support.servers import wait_until


def kill_while_it_runs(phoenix, client):
    wait_until(lambda: client.info().memory_reserved > 0)
    time.sleep(0.05)
    phoenix.strike()


def relax(u, x):
    u[1:-1] = 0.5 * (u[:-2] + u[2:]) + x
    return u, u[7]


def test_a_loop_in_parts_survives_kills_and_is_checkpointed_between_them(phoenix, monkeypatch, checkpoint_every):
    checkpoint_every(2)
    for module in ("transforms.loops", "runtime.steps"):
        monkeypatch.setattr(f"gradwire.{module}.MOST_RESULT_BYTES", 1 << 30)
    xs = np.sin(np.arange(60_000.0))
    with phoenix.connect() as client, phoenix.connect() as watcher:
        found = client.get_async(client.scan(relax, client.put(np.zeros(16)), client.put(xs)))
        kill_while_it_runs(phoenix, watcher)
        assert not found.done()
        (u, ys), stats = found.result(), client.stats()
    assert stats.round_trips > 10 and stats.checkpoints
    expected = np.zeros(16)
    assert_array_equal(ys, [relax(expected, x)[1] for x in xs])
    assert_array_equal(u, expected)


def test_a_gradient_through_dropout_has_the_same_bits_after_a_kill(phoenix):
    def gradient(kill):
        torch.manual_seed(0)
        with phoenix.connect() as client, phoenix.connect() as watcher:
            layer, h = client.put((torch.nn.Linear(8, 8), torch.ones(8)))
            client.scan(lambda h, _: (functional.dropout(layer(h).tanh()), h), h, length=2000)[1].sum().backward()
            found = client.get_async(layer.weight.grad)
            if kill:
                kill_while_it_runs(phoenix, watcher)
                assert not found.done()
            return found.result()

    assert torch.equal(gradient(kill=True), gradient(kill=False))
