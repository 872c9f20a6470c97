"""The parts of the benchmark, by name."""

import warnings
from argparse import Namespace
from collections.abc import Callable, Iterable

import torch

import gradwire
from benchmarks import (
    filters,
    kernels,
    links,
    offload,
    pipelining,
    recording,
    repeating,
    scaling,
    solvers,
    step_speed,
    training,
    wire,
)
from benchmarks.timing import Row

_CONTESTS = {
    "rpc": wire.beside_torch_rpc,
    "bare": wire.beside_bare_grpc,
    "tesseract": wire.beside_tesseract,
    "ray": wire.beside_ray,
    "echo": wire.beside_tcp_echo,
    "local": wire.beside_no_offload,
    "uploads": links.uploads,
    "fused": recording.fused_functions,
    "plans": recording.compiled_plans,
    "stencil": repeating.stencils,
    "varying": repeating.varying_steps,
    "products": kernels.products,
    "medians": kernels.medians,
    "filters": filters.running_medians,
    "transforms": filters.transforms,
    "patterns": kernels.patterns,
    "solves": kernels.solves,
    "systems": solvers.systems,
}
# Only "client" needs a network, to install the light client.
NAMES = [
    *_CONTESTS,
    "link",
    "training",
    "dense",
    "pipelining",
    "threads",
    "tiles",
    "recording",
    "aten",
    "checkpoints",
    "sizes",
    "clients",
    "growth",
    "spectra",
    "solver-growth",
    "jobs",
    "client",
]


def run(name: str, remote: gradwire.Client, address: str, options: Namespace) -> None:
    """Prints a part's figures: rows of the main table, or a table of its own."""
    warnings.filterwarnings("ignore", "Sparse (CSR tensor support is in beta|invariant checks are)")
    torch.manual_seed(0)
    device, rounds, data = options.device, options.rounds, options.cora.parent
    parts: dict[str, Callable[[], Iterable[Row] | None]] = {
        **dict.fromkeys(_CONTESTS, lambda: _CONTESTS[name](remote, device, rounds)),
        "link": lambda: offload.training_steps(address, options.cora, rounds),
        "training": lambda: training.steps(address, data, device, rounds),
        "dense": lambda: training.dense_steps(device, rounds),
        "pipelining": lambda: pipelining.loops(address, rounds),
        "threads": lambda: pipelining.recording_beside_a_flush(address, rounds),
        "jobs": lambda: pipelining.print_growth(address),
        "tiles": lambda: recording.tiles(address, rounds),
        "recording": lambda: recording.print_recording(address, rounds),
        "aten": lambda: training.print_client_time(remote, data, rounds),
        "checkpoints": lambda: recording.print_checkpoints(address),
        "sizes": lambda: step_speed.print_speeds(address, device, rounds, options.plot),
        "clients": lambda: scaling.print_throughput(address),
        "growth": lambda: scaling.print_growth(device),
        "spectra": lambda: solvers.spectra(address, rounds),
        "solver-growth": lambda: solvers.print_growth(device),
        "client": scaling.print_light_client,
    }
    with remote:
        for row in parts[name]() or ():
            print(row, flush=True)
