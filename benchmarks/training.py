"""Unchanged torch training scripts over a simulated link of 1 Gbit/s and 10 ms, and the client's time for each op."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils._python_dispatch import TorchDispatchMode

import gradwire
from benchmarks.offload import slow_link
from benchmarks.peers import monarch_mesh, remote_parameters, torch_rpc
from benchmarks.timing import Row, Times, is_installed
from tests.torch_device import models
from tests.torch_device.following import started

Jobs = dict[str, Callable[[], models.Job]]

_ROUND_TRIP = 0.010
_TARGET_MICROSECONDS = 40
_TARGETS = {"the same script, local": 0.9, "torch.distributed.rpc": 1}
# Long enough that checkpoints fall due within a run.
_LARGE_TURN_SECONDS = 3
_FOURIER_OPERATOR = "Fourier operator, Darcy"
LARGE: Jobs = {
    "LightGCN, 100,000 x 64": partial(models.recommender, 100_000, 1_000_000),
    "GCN, 500,000 nodes": partial(models.graph_network_on_random_edges, 500_000, 5_000_000),
}


def _small(data: Path) -> Jobs:
    jobs: Jobs = {"STFT loss": models.denoiser}
    for name, make, file in (
        ("GCN, Cora", models.graph_network_on_cora, data / "cora.npz"),
        (_FOURIER_OPERATOR, models.neural_operator, data / "darcy.npz"),
    ):
        if file.exists():
            jobs[name] = partial(make, file)
        else:
            print(f"Left out, because {file} is missing: {name}")
    return jobs


def _mean_times(steps: Mapping[str, Callable[[], float]], rounds: int, turn_seconds: float) -> dict[str, Times]:
    """Means over all turns, since a median would leave out the few steps that take a checkpoint."""
    turns: dict[str, list[tuple[float, int]]] = {name: [] for name in steps}
    for _ in range(rounds):
        for name, step in steps.items():
            began, count = time.perf_counter(), 0
            while (seconds := time.perf_counter() - began) < turn_seconds:
                step()
                count += 1
            turns[name].append((seconds, count))
    found = {}
    for name, taken in turns.items():
        seconds, counts = np.array(taken).T
        mean = seconds.sum() / counts.sum()
        found[name] = Times(mean, np.ptp(np.percentile(seconds / counts, [25, 75])) / mean)
    return found


def rows(remote: gradwire.Client, name: str, make_job: Any, device: str, rounds: int) -> Iterator[Row]:
    with ExitStack() as stack:
        starts = {
            "ours": lambda: started(make_job, remote.put),
            "the same script, local": lambda: started(make_job, partial(remote_parameters.on, device)),
            "torch.distributed.rpc": lambda: remote_parameters.start(make_job, device, _ROUND_TRIP),
        }
        # The other models need sparse tensors or the STFT, which Monarch lacks.
        if name == _FOURIER_OPERATOR and is_installed("monarch"):
            starts["Monarch"] = lambda: stack.enter_context(monarch_mesh.training(make_job, device, _ROUND_TRIP))
        steps, losses = {}, []
        for contestant, start in starts.items():
            step = steps[contestant] = start()
            losses.append([step() for _ in range(3)])
        # Dropout draws other masks on each side.
        np.testing.assert_allclose(losses, losses[:1] * len(losses), rtol=0.02)
        checkpoints, is_large = remote.stats().checkpoints, name in LARGE
        times = _mean_times(steps, rounds, _LARGE_TURN_SECONDS if is_large else 0.3)
    work = f"training step, {name}; checkpoints taken: {remote.stats().checkpoints - checkpoints}"
    for beside in list(steps)[1:]:
        yield Row(work, beside, times["ours"], times[beside], _TARGETS[beside] if is_large else None)


def steps(address: str, data: Path, device: str, rounds: int) -> Iterator[Row]:
    with slow_link(address, _ROUND_TRIP) as slow, torch_rpc.worker_process():
        for name, make_job in {**LARGE, **_small(data)}.items():
            with gradwire.connect(slow) as remote:
                yield from rows(remote, name, make_job, device, rounds)


class _Counter(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.count += op.namespace == "aten"
        return op(*args, **(kwargs or {}))


def _processor_seconds(step: Callable[[], Any]) -> float:
    began = time.thread_time()
    step()
    return time.thread_time() - began


def print_client_time(remote: gradwire.Client, data: Path, rounds: int) -> None:
    """The processor time of the script's thread, torch's own share included, over the ops of a local step."""
    print("\n| Step | ATen ops | Recording, microseconds each | Target | With the loss read at each step |")
    print("|---|---|---|---|---|")
    for name, make_job in _small(data).items():
        local, ours = started(make_job), started(make_job, remote.put)
        local()
        with _Counter() as counter:
            local()
        recording, whole = [], []
        for _ in range(rounds):
            # Few enough steps that the recording is not sent on by itself.
            recording += [_processor_seconds(partial(ours, is_read=False)) for _ in range(5)]
            whole += [_processor_seconds(ours) for _ in range(3)][1:]
        each, in_all = (1e6 * np.median(seconds) / counter.count for seconds in (recording, whole))
        verdict = "met" if each <= _TARGET_MICROSECONDS else "missed"
        print(f"| {name} | {counter.count} | {each:.0f} | {_TARGET_MICROSECONDS}, {verdict} | {in_all:.0f} |")
