"""Steps that repeat, over loopback and with recovery on: unchanged, captured, under `scan`, and with new shapes."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import torch

import gradwire
from benchmarks.timing import Row, interleave
from benchmarks.training import take_turns
from tests.torch_device import dense_models

_TURNS = 10_000


def _relax(u: Any, _: None = None) -> tuple[Any, None]:
    u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return u, None


def _looped(u: Any) -> Any:
    u = u.copy()
    for _ in range(_TURNS):
        _relax(u)
    return np.array(u)


def stencils(remote: gradwire.Client, device: str, rounds: int) -> Iterator[Row]:
    plate = np.random.default_rng(0).random((64, 64))
    there = remote.put(plate)
    runs = {
        "local": partial(_looped, plate),
        "unchanged": partial(_looped, there),
        "under `scan`": lambda: np.array(remote.scan(_relax, there, length=_TURNS)[0]),
    }
    expected, *found = [run() for run in runs.values()]
    np.testing.assert_array_equal(found, [expected] * 2)
    times = interleave(runs, rounds)
    for way, target in (("unchanged", 0.2), ("under `scan`", 1)):
        yield Row(f"10,000 turns of a 64 x 64 stencil, {way}", "local NumPy", times[way], times["local"], target)


def _varying_step(put: Callable[[Any], Any], lengths: Iterator[int]) -> Callable[[], float]:
    torch.manual_seed(0)
    model = put(dense_models.Transformer(1000, 64, 32, heads=4, layers=2))
    optimizer = torch.optim.AdamW(model.parameters())

    def step() -> float:
        length = next(lengths)
        optimizer.zero_grad()
        loss = model.loss(put(torch.randint(1000, (1 + length // 60 % 16, 4 + length % 60))))
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def varying_steps(remote: gradwire.Client, device: str, rounds: int) -> Iterator[Row]:
    for name, period in (("one of 8 shapes in turn", 8), ("a new shape at each step", 960)):
        puts = {"ours": remote.put, "local torch": lambda x: x.to(device)}
        steps = {each: _varying_step(put, (n * 7 % period for n in count())) for each, put in puts.items()}
        for _ in range(3):
            np.testing.assert_allclose(steps["ours"](), steps["local torch"](), rtol=0.1)
        times, _ = take_turns(steps, rounds, 0.5)
        yield Row(f"training step, transformer of width 32, {name}", "local torch", times["ours"], times["local torch"])
