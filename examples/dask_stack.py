"""Stacks more frames than one machine could hold: Dask's workers send one tile at a time to the replicas.

python examples/dask_stack.py [REPLICA ...] [--scheduler ADDRESS] [--tls-ca FILE]
"""

import argparse
from typing import Any

import dask.array as da
import numpy as np
from dask.delayed import delayed
from distributed import Client as Cluster
from numpy.typing import NDArray

import gradwire

FRAMES, SIDE, TILE = 24, 512, 128


def make_frames() -> Any:
    """Noisy frames with gaps, one to a chunk, as they would come from files."""
    random = da.random.default_rng(0)
    shape, chunks = (FRAMES, SIDE, SIDE), (1, SIDE, SIDE)
    frames = random.normal(100, 5, shape, chunks=chunks).astype(np.float32)
    return da.where(random.random(shape, chunks=chunks) < 0.1, np.float32("nan"), frames)


def stack_tile(tile: NDArray[np.float32], remote: gradwire.Client) -> Any:
    return remote.nanmedian(tile, dim=0)


def stack(frames: Any, remote: gradwire.Client) -> Any:
    # A median needs all of a pixel's values at once, so each tile goes through every frame.
    tiles = frames.rechunk((-1, TILE, TILE))
    # As a task of its own, the client is copied once to each worker, which then keeps its connections.
    shared = delayed(remote, name="gradwire-client", traverse=False)
    return tiles.map_blocks(stack_tile, shared, drop_axis=0, meta=np.empty((0, 0), frames.dtype))


def main() -> None:
    parser = argparse.ArgumentParser(description="A nanmedian stack on Dask. The token is read from GRADWIRE_TOKEN.")
    parser.add_argument("replicas", nargs="*", help="HOST:PORT (default: GRADWIRE_ADDRESS, or a private server)")
    parser.add_argument("--scheduler", help="a Dask scheduler's address (default: two local workers)")
    parser.add_argument("--tls-ca", metavar="FILE", help="use TLS with this CA")
    options = parser.parse_args()
    local = {"n_workers": 2, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        Cluster(options.scheduler) if options.scheduler else Cluster(**local),
        gradwire.connect(options.replicas or None, tls=options.tls_ca, balance="round_robin") as remote,
    ):
        frames = make_frames()
        stacked = stack(frames, remote)
        # Only a stack as small as this one can be fetched whole, to check the result.
        np.testing.assert_allclose(stacked.compute(), np.nanmedian(frames.compute(), axis=0), rtol=1e-6)
    print(f"Stacked {FRAMES} frames of {SIDE} x {SIDE} in {stacked.npartitions} tiles; the result matches NumPy")


if __name__ == "__main__":
    main()
