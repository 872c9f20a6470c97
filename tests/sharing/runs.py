"""Small programs whose state has a chosen size."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import torch

MIB = 1 << 20


def zeros(mebibytes):
    return np.zeros(int(mebibytes * MIB) // 4, np.float32)


def stack(layers, width=512):
    """Each layer has 1 MiB of weights."""
    torch.manual_seed(0)
    return torch.nn.Sequential(
        *[part for _ in range(layers) for part in (torch.nn.Linear(width, width), torch.nn.Tanh())]
    )


def train(model, optimizer, x, steps):
    losses = []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = (model(x) - 0.1).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


class Counter:
    """Adds 1 to each value of its state at each step. A step that `copies` needs room for the state twice."""

    def __init__(self, remote, mebibytes, *, copies=False):
        self.remote, self.state, self.steps, self.copies = remote, remote.put(zeros(mebibytes)), 0, copies

    def step(self):
        if self.copies:
            self.state = np.roll(self.state, 1)
        self.state += 1
        assert float(self.state[-1]) == self.steps + 1
        self.steps += 1

    def run(self, steps):
        for _ in range(steps):
            self.step()
        return self

    @contextmanager
    def running(self):
        stop = threading.Event()

        def run_until_stopped():
            while not stop.is_set():
                self.step()

        with ThreadPoolExecutor() as pool:
            running = pool.submit(run_until_stopped)
            try:
                yield self
            finally:
                stop.set()
            running.result()

    def is_whole(self):
        return (self.remote.get(self.state) == self.steps).all()
