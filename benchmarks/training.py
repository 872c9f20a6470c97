"""Unchanged torch training scripts beside their peers, and the time that the client and the server take of a step."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import gradwire
from benchmarks.offload import slow_link
from benchmarks.peers import idle_tensors, monarch_mesh, remote_parameters, torch_rpc
from benchmarks.timing import Row, Times, is_installed
from tests.support.servers import Server
from tests.torch_device import models, sequence_models
from tests.torch_device.following import started

Jobs = dict[str, Callable[[], models.Job]]
Step = Callable[[], float]

_ROUND_TRIP = 0.010
_CHECKED_STEPS = 10
_TARGET_MICROSECONDS = 40
_TARGETS = {"local torch": 0.9, "torch.distributed.rpc": 1}
_SMALL_TARGETS = {"torch.distributed.rpc": 2.5}
_TINY, _TINY_TARGET, _DENSE_TARGET, _CAPTURED_TARGET = ("MLP, width 32", "transformer, width 32"), 0.4, 0.9, 1.3
_SERVER_TARGETS = dict.fromkeys(("convolutions with batch norm", "transformer, width 256"), 1 / 1.1)
# Long enough that checkpoints fall due within a run.
_LARGE_TURN_SECONDS = 3
_FOURIER_OPERATOR = "Fourier operator, Darcy"
LARGE: Jobs = {
    "LightGCN, 100,000 x 64": partial(models.recommender, 100_000, 1_000_000),
    "GCN, 500,000 nodes": partial(models.graph_network_on_random_edges, 500_000, 5_000_000),
}
DENSE: Jobs = {
    "MLP, width 32": partial(models.perceptron_on_noise, 32, 32),
    "transformer, width 32": partial(models.language_model, 32, 16, 4),
    "MLP, width 1,024": partial(models.perceptron_on_noise, 1024, 1024),
    "convolutions with batch norm": partial(models.image_classifier, 32, 64),
    "transformer, width 256": partial(models.language_model, 256, 128, 16),
    "LSTM, width 128, length 100": partial(sequence_models.classifier, nn.LSTM, 128, 100, 32),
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


def _mean(seconds: Any, counts: Any) -> Times:
    """Over all turns, since a median would leave out the few steps that take a checkpoint."""
    mean = seconds.sum() / counts.sum()
    return Times(mean, np.ptp(np.percentile(seconds / counts, [25, 75])) / mean)


def take_turns(
    steps: Mapping[str, Step], rounds: int, turn_seconds: float, clock: Callable[[], float] = time.perf_counter
) -> tuple[dict[str, Times], Times]:
    """The time of each contestant's step, and that of the first by the other `clock`."""
    turns: dict[str, list[tuple[float, float, int]]] = {name: [] for name in steps}
    for _ in range(rounds):
        for name, step in steps.items():
            reading, began, count = clock(), time.perf_counter(), 0
            while (seconds := time.perf_counter() - began) < turn_seconds:
                step()
                count += 1
            turns[name].append((seconds, clock() - reading, count))
    columns = {name: np.array(taken).T for name, taken in turns.items()}
    return {name: _mean(*each[::2]) for name, each in columns.items()}, _mean(*columns[next(iter(steps))][1:])


def start_trained(make_job: Any, starts: Mapping[str, Callable[[], Step]]) -> dict[str, Step]:
    """Each contestant's step, once its first losses have shown that it learns what the script learns locally."""

    def first_losses(step: Step) -> Any:
        return np.array([step() for _ in range(_CHECKED_STEPS)])

    local = partial(remote_parameters.on, "cpu")
    trained = first_losses(started(make_job, local))
    untrained = first_losses(started(lambda: make_job()._replace(rate=0), local))
    # Dropout draws other masks on each side, so a contestant may miss by a part of what training changes.
    allowed, steps = np.linalg.norm(trained - untrained) / 4, {}
    for contestant, start in starts.items():
        steps[contestant] = start()
        found = first_losses(steps[contestant])
        assert np.linalg.norm(found - trained) < allowed, f"{contestant} does not train: {found}, and not {trained}"
    return steps


def rows(remote: gradwire.Client, name: str, make_job: Any, device: str, rounds: int) -> Iterator[Row]:
    with ExitStack() as stack:
        starts = {
            "ours": lambda: started(make_job, remote.put),
            "local torch": lambda: started(make_job, partial(remote_parameters.on, device)),
            "torch.distributed.rpc": lambda: remote_parameters.start(make_job, device, _ROUND_TRIP),
        }
        # The other models need sparse tensors or the STFT, which Monarch lacks.
        if name == _FOURIER_OPERATOR and is_installed("monarch"):
            starts["Monarch"] = lambda: stack.enter_context(monarch_mesh.training(make_job, device, _ROUND_TRIP))
        steps = start_trained(make_job, starts)
        checkpoints, is_large = remote.stats().checkpoints, name in LARGE
        times, _ = take_turns(steps, rounds, _LARGE_TURN_SECONDS if is_large else 0.3)
    work = f"training step, {name}; checkpoints taken: {remote.stats().checkpoints - checkpoints}"
    for beside in list(steps)[1:]:
        yield Row(work, beside, times["ours"], times[beside], (_TARGETS if is_large else _SMALL_TARGETS).get(beside))


def steps(address: str, data: Path, device: str, rounds: int) -> Iterator[Row]:
    with slow_link(address, _ROUND_TRIP) as slow, torch_rpc.worker_process():
        for name, make_job in {**LARGE, **_small(data)}.items():
            with gradwire.connect(slow) as remote:
                yield from rows(remote, name, make_job, device, rounds)


def dense_steps(device: str, rounds: int) -> Iterator[Row]:
    """Over loopback, so that no link is to blame. The server's own time is that in which it was computing."""
    with Server("--device", device, "--metrics-listen", "127.0.0.1:0") as server:
        for name, make_job in DENSE.items():
            with server.connect() as remote, server.connect() as other:
                ways = {"ours": [remote.put], "local torch": [partial(remote_parameters.on, device)]}
                ways |= {"captured": [other.put, other.capture]} if name in _TINY else {}
                steps = start_trained(make_job, {each: partial(started, make_job, *way) for each, way in ways.items()})
                steps |= {"idle": idle_tensors.start(make_job)} if name in _TINY else {}
                times, busy = take_turns(steps, rounds, 1, partial(server.metric, "gradwire_busy_seconds_total"))
            rows = [
                (f"training step, {name}", times["ours"], _TINY_TARGET if name in _TINY else _DENSE_TARGET),
                ("the server's own time of that", busy, _SERVER_TARGETS.get(name)),
                ("the same step, captured", times.get("captured"), _CAPTURED_TARGET),
                ("the same step on tensors that do nothing", times.get("idle"), None),
            ]
            yield from (Row(work, "local torch", ours, times["local torch"], aim) for work, ours, aim in rows if ours)


class _Counter(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.count += op.namespace == "aten"
        return op(*args, **(kwargs or {}))


def _processor_seconds(step: Callable[[], Any]) -> float:
    began = time.process_time()
    step()
    return time.process_time() - began


def print_client_time(remote: gradwire.Client, data: Path, rounds: int) -> None:
    """The processor time of the script's process, torch's own share included, over the ops of a local step."""
    print("\n| Step | ATen ops | Recording, microseconds each | Target | With the loss read at each step |")
    print("|---|---|---|---|---|")
    for name, make_job in _small(data).items():
        local, ours = started(make_job), started(make_job, remote.put)
        local()
        with _Counter() as counter:
            local()
        recording, whole = [], []
        for _ in range(rounds):
            # The step after a read is not sent on by itself.
            for _ in range(3):
                recording.append(_processor_seconds(partial(ours, is_read=False)))
                remote.sync()
            whole += [_processor_seconds(ours) for _ in range(3)][1:]
        each, in_all = (1e6 * np.median(seconds) / counter.count for seconds in (recording, whole))
        verdict = "met" if each <= _TARGET_MICROSECONDS else "missed"
        print(f"| {name} | {counter.count} | {each:.0f} | {_TARGET_MICROSECONDS}, {verdict} | {in_all:.0f} |")
