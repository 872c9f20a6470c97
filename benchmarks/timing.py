"""Interleaved timing, and the rows that it gives."""

import importlib.util
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

# A turn holds enough calls to last this long, so that the switch between contestants is not what is timed.
_TURN_SECONDS = 0.03


@dataclass
class Times:
    median: float
    # The interquartile range, as a share of the median.
    spread: float

    def __str__(self) -> str:
        return f"{float(f'{1e3 * self.median:.3g}'):g} ± {self.spread / 2:.0%}"


@dataclass
class Row:
    work: str
    beside: str
    ours: Times
    theirs: Times
    target: float | None = None

    @property
    def ratio(self) -> float:
        return self.theirs.median / self.ours.median

    def __str__(self) -> str:
        verdict = (
            "" if self.target is None else f"{self.target:.2g}x, {'met' if self.ratio >= self.target else 'missed'}"
        )
        return f"| {self.work} | {self.beside} | {self.ours} | {self.theirs} | {self.ratio:.3g}x | {verdict} |"


HEADER = "| Work | Beside | Ours, ms | Theirs, ms | Speed-up | Target |\n|---|---|---|---|---|---|"


def _seconds(step: Callable[[], Any]) -> float:
    began = time.perf_counter()
    step()
    return time.perf_counter() - began


def interleave(steps: Mapping[str, Callable[[], Any]], rounds: int) -> dict[str, Times]:
    """The contestants take turns, so that the machine's noise falls on all alike."""
    calls = {name: int(_TURN_SECONDS / min(_seconds(step), _seconds(step))) + 1 for name, step in steps.items()}
    taken: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(rounds):
        for name, step in steps.items():
            taken[name] += [_seconds(step) for _ in range(calls[name])]
    quartiles = {name: np.percentile(seconds, [25, 50, 75]) for name, seconds in taken.items()}
    return {name: Times(median, (high - low) / median) for name, (low, median, high) in quartiles.items()}


def is_installed(module: str) -> bool:
    found = importlib.util.find_spec(module) is not None
    if not found:
        print(f"Left out, because it is not installed: {module}")
    return found
