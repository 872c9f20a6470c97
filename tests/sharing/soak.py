"""Eight clients train on two replicas, through a rolling restart and a kill.

    python -m tests.sharing.soak 300

Each client is a process of its own. It trains for so many seconds, and then again, alone on a fresh server.
"""

import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from typing import NamedTuple

import torch
from torch import nn

import gradwire
from tests.serving.helpers import METRICS
from tests.sharing.names import serving_names
from tests.sharing.runs import MIB
from tests.support.measured import MeasuredServer
from tests.support.servers import free_port, wait_until

HOSTS = ("127.0.0.2", "127.0.0.3")
LIMIT = 320 * MIB
# A step every so often, so that a short run and a long one both fit the time that their references take.
STEP_SECONDS = 0.25
# A server has given its spare memory back this long after its last call.
TRIMMED_SECONDS = 11


def _mlp(width, layers, activation=nn.GELU):
    hidden = [part for _ in range(layers) for part in (nn.Linear(width, width), activation())]
    return nn.Sequential(nn.Linear(64, width), *hidden, nn.Linear(width, 10))


def _convolutions():
    blocks = [(nn.Conv2d(a, b, 3, padding=1), nn.BatchNorm2d(b), nn.ReLU()) for a, b in ((1, 64), (64, 128))]
    return nn.Sequential(
        nn.Unflatten(1, (1, 8, 8)), *blocks[0], *blocks[1], nn.Flatten(), nn.Linear(8192, 128), nn.Linear(128, 10)
    )


def _transformer():
    layers = [nn.TransformerEncoderLayer(192, 4, 768, batch_first=True) for _ in range(2)]
    return nn.Sequential(nn.Unflatten(1, (4, 16)), nn.Linear(16, 192), *layers, nn.Flatten(), nn.Linear(768, 10))


class _Spectral(nn.Module):
    def __init__(self):
        super().__init__()
        self.lift, self.head = nn.Linear(64, 4096), nn.Linear(4096, 256)
        self.gains = nn.Parameter(torch.ones(2049))

    def forward(self, x):
        return self.head(torch.fft.irfft(torch.fft.rfft(self.lift(x)) * self.gains).tanh())[:, :10]


RUNS = (
    (lambda: _mlp(768, 4), torch.optim.Adam),
    (lambda: _mlp(1024, 2, nn.Tanh), torch.optim.AdamW),
    (lambda: _mlp(512, 8, nn.Dropout), lambda weights, lr: torch.optim.SGD(weights, lr, momentum=0.9)),
    (lambda: _mlp(256, 16, lambda: nn.LayerNorm(256)), torch.optim.RMSprop),
    (lambda: _mlp(1536, 1, nn.ReLU), torch.optim.Adagrad),
    (_convolutions, torch.optim.Adam),
    (_transformer, torch.optim.AdamW),
    (_Spectral, torch.optim.Adam),
)


class Run(NamedTuple):
    losses: list[float]
    # The weights, their gradients and the optimizer's state.
    state_bytes: int
    batch_bytes: int
    bytes_sent: int
    replays: int


def train(number, target, *, steps=None, stop=None):
    torch.set_num_threads(1)
    torch.manual_seed(number)
    make_model, make_optimizer = RUNS[number]
    with gradwire.connect(target, timeout=120) as remote:
        model = remote.put(make_model())
        optimizer = make_optimizer(model.parameters(), lr=1e-4)
        losses, batch_bytes = [], 0
        while len(losses) != steps and not (stop and stop.wait(STEP_SECONDS)):
            x = torch.randn(32, 64)
            batch = x, x[:, :10].argmax(1)
            batch_bytes += sum(part.nbytes for part in batch)
            x, labels = remote.put(batch)
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(x), labels)
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        state = [*model.state_dict().values(), *(x for each in optimizer.state.values() for x in each.values())]
        state += [weights.grad for weights in model.parameters()]
        stats = remote.stats()
        return Run(losses, sum(x.nbytes for x in state), batch_bytes, stats.bytes_sent, stats.replays)


class Outcome(NamedTuple):
    runs: list[Run]
    undisturbed: list[Run]
    # The most that any replica had resident, and what one has with no client.
    peak_bytes: int
    idle_bytes: int
    # Of the clients that were on the replica when it was killed.
    killed_clients: int
    evictions: int


def soak(seconds):
    context, port, peaks = multiprocessing.get_context("forkserver"), free_port(), []
    # Each client would take seconds to import this for its optimizer.
    context.set_forkserver_preload(["torch._dynamo"])
    with ExitStack() as stack:
        names = stack.enter_context(serving_names(HOSTS))
        replicas = [
            stack.enter_context(MeasuredServer("--memory-limit", LIMIT, *METRICS, listen=f"{host}:{port}"))
            for host in HOSTS
        ]
        stop, pool = (
            stack.enter_context(context.Manager()).Event(),
            stack.enter_context(ProcessPoolExecutor(len(RUNS), context)),
        )
        stack.callback(stop.set)
        running = [pool.submit(train, number, names.target(port), stop=stop) for number in range(len(RUNS))]

        def go_on(share):
            clients = "gradwire_token_clients"
            wait_until(
                lambda: any(x.done() for x in running) or sum(x.metric(clients) for x in replicas) == len(RUNS), 200
            )
            time.sleep(share * seconds)
            peaks.extend(server.peak_bytes() for server in replicas)

        def evicted_from(*servers):
            return int(sum(server.metric("gradwire_evicted_clients_total") for server in servers))

        evictions = 0
        for server in replicas:
            go_on(0.2)
            evictions += evicted_from(server)
            server.process.terminate()
            assert server.process.wait(120) == 0
            server.restart()
        go_on(0.3)
        busiest = max(replicas, key=lambda server: server.metric("gradwire_token_clients"))
        killed_clients = int(busiest.metric("gradwire_token_clients"))
        evictions += evicted_from(busiest)
        busiest.restart()
        go_on(0.3)
        evictions += evicted_from(*replicas)
        stop.set()
        runs = [each.result() for each in running]
    with MeasuredServer("--memory-limit", LIMIT) as alone:
        undisturbed = [train(number, alone.address, steps=len(run.losses)) for number, run in enumerate(runs)]
        # The limit comes on top of the idle process, with the code and the plans that these runs load.
        time.sleep(TRIMMED_SECONDS)
        return Outcome(runs, undisturbed, max(peaks), alone.held_bytes(), killed_clients, evictions)


if __name__ == "__main__":
    outcome = soak(float(sys.argv[1]))
    for run, alone in zip(outcome.runs, outcome.undisturbed, strict=True):
        same = "the same" if run.losses == alone.losses else "OTHER"
        sizes = (f"{name} {getattr(run, name) / MIB:.1f} MiB" for name in ("state_bytes", "batch_bytes", "bytes_sent"))
        print(f"{len(run.losses)} steps, {same} losses, {run.replays} replays;", ", ".join(sizes))
    print(f"resident: {outcome.peak_bytes // MIB} MiB at most, {outcome.idle_bytes // MIB} idle; limit {LIMIT // MIB}")
    print(f"{outcome.killed_clients} clients met the kill, and {outcome.evictions} were evicted")
