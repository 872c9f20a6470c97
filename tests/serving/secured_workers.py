"""Hands a client of a secured server to workers. The arguments are the address, the token, and the three TLS files."""

import multiprocessing
import sys
from functools import partial

import numpy as np
import torch
from distributed import Client as Cluster

import gradwire


def total(remote, pin, array):
    return float(remote.sum(pin) + array.sum())


class Totals(torch.utils.data.Dataset):
    def __init__(self, *arguments):
        self.arguments = arguments

    def __len__(self):
        return 1

    def __getitem__(self, position):
        return total(*self.arguments)


def main(address, token, *files):
    connect = partial(gradwire.connect, address, token=token, tls=gradwire.TLS(*files))
    # These workers are older than the client, so they have inherited nothing of it.
    pools = {method: multiprocessing.get_context(method).Pool(1) for method in ("fork", "spawn")}
    remote = connect()
    arguments = remote, remote.pin(np.ones(2)), remote.put(np.ones(3))
    for method, pool in pools.items():
        with pool:
            print(method, pool.apply(total, arguments))
    loader = torch.utils.data.DataLoader(Totals(*arguments), num_workers=1, multiprocessing_context="spawn")
    print("DataLoader", next(iter(loader)).item())
    with Cluster(n_workers=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        print("Dask", type(cluster.submit(total, *arguments, pure=False).exception()).__name__)
    with Cluster(n_workers=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        cluster.run(lambda: connect().close())
        print("Dask", cluster.submit(total, *arguments).result())


if __name__ == "__main__":
    main(*sys.argv[1:])
