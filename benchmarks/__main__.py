"""Runs gradwire beside its peers, checks that the answers agree, and prints the ratios as Markdown."""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks import parts
from benchmarks.timing import HEADER
from tests.support.servers import ROOT, Server


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts.NAMES, default=parts.NAMES)
    parser.add_argument("--skip", nargs="+", choices=parts.NAMES, default=[])
    parser.add_argument("--device", default="cpu", help="where our server and the remote peers compute")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--cora", type=Path, default=ROOT.parent / "shared" / "data" / "cora.npz")
    parser.add_argument("--plot", type=Path, help="draw a step's speed against its size into this file")
    options = parser.parse_args()
    names = [name for name in parts.NAMES if name in options.only and name not in options.skip]
    with Server("--device", options.device) as server, server.connect() as remote:
        info = remote.info()
        print(f"Server on {info.device} ({info.device_name}), torch {info.torch_version}\n\n{HEADER}", flush=True)
        for name in names:
            # Each part gets a new process. torch.distributed.rpc hangs when started twice in one, and Ray must
            # start before our first call, because grpcio can abort its children once a channel is open.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                process.submit(parts.run, name, remote, server.address, options).result()


if __name__ == "__main__":
    main()
