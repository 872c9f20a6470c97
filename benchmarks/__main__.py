"""Runs gradwire beside its peers, checks that the answers agree, and prints the ratios as Markdown."""

import argparse
import warnings
from pathlib import Path

import torch

from benchmarks import kernels, links, offload, plot, recording, scaling, training, wire
from benchmarks.timing import HEADER, Row
from tests.support.servers import ROOT, Server

_CONTESTS = {
    "rpc": wire.beside_torch_rpc,
    "bare": wire.beside_bare_grpc,
    "tesseract": wire.beside_tesseract,
    "ray": wire.beside_ray,
    "echo": wire.beside_tcp_echo,
    "local": wire.beside_no_offload,
    "uploads": links.uploads,
    "fused": recording.fused_functions,
    "products": kernels.products,
    "medians": kernels.medians,
    "patterns": kernels.patterns,
    "solves": kernels.solves,
}
# Only "client" needs a network, to install the light client.
_PARTS = [*_CONTESTS, "link", "training", "aten", "tiles", "recording", "checkpoints", "clients", "growth", "client"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=_PARTS, default=_PARTS)
    parser.add_argument("--skip", nargs="+", choices=_PARTS, default=[])
    parser.add_argument("--device", default="cpu", help="where our server and the remote peers compute")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--cora", type=Path, default=ROOT.parent / "shared" / "data" / "cora.npz")
    parser.add_argument("--plot", type=Path, help="draw the speed-ups into this file")
    options = parser.parse_args()
    parts = [part for part in options.only if part not in options.skip]
    warnings.filterwarnings("ignore", "Sparse (CSR tensor support is in beta|invariant checks are)")
    torch.manual_seed(0)
    rows: list[Row] = []
    with Server("--device", options.device) as server, server.connect() as remote:
        info = remote.info()
        hardware = f"Server on {info.device} ({info.device_name}), torch {info.torch_version}"
        print(f"{hardware}\n\n{HEADER}")
        contests = [_CONTESTS[part](remote, options.device, options.rounds) for part in parts if part in _CONTESTS]
        if "link" in parts:
            contests.append(offload.training_steps(server.address, options.cora, options.rounds))
        if "training" in parts:
            contests.append(training.steps(server.address, options.cora.parent, options.device, options.rounds))
        if "tiles" in parts:
            contests.append(recording.tiles(server.address, options.rounds))
        for contest in contests:
            for row in contest:
                print(row, flush=True)
                rows.append(row)
        if "recording" in parts:
            recording.print_recording(server.address, options.rounds)
        if "aten" in parts:
            training.print_client_time(remote, options.cora.parent, options.rounds)
        if "checkpoints" in parts:
            recording.print_checkpoints(server.address)
        if "clients" in parts:
            scaling.print_throughput(server.address)
    if "growth" in parts:
        scaling.print_growth(options.device)
    if "client" in parts:
        scaling.print_light_client()
    if options.plot and rows:
        plot.draw(rows, hardware, options.plot)


if __name__ == "__main__":
    main()
