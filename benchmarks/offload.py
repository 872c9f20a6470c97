"""A graph network's training step over a simulated link of 1 Gbit/s and 10 ms."""

import multiprocessing
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch

import gradwire
from benchmarks.peers.kept_transpose import KeptTranspose
from benchmarks.timing import Row, interleave
from tests.support.fused_gcn import Graph, Network
from tests.support.relay import Relay


def _relay(address: str, round_trip: float, parent: Connection) -> None:
    with Relay(address, bits_per_second=1e9, round_trip=round_trip) as relay:
        parent.send(relay.address)
        parent.recv()


@contextmanager
def slow_link(address: str, round_trip: float = 0.010) -> Iterator[str]:
    """In a process of its own, the relay does not compete for the client's interpreter lock."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(
        target=_relay, args=(address, round_trip, theirs), daemon=True
    )
    process.start()
    yield ours.recv()
    ours.send(None)
    process.join()


def _random_graph(nodes: int, edges: int) -> Graph:
    """128 features, of which each node has about 8, and 7 classes."""
    features = torch.zeros(nodes, 128, dtype=torch.bool).scatter_(1, torch.randint(128, (nodes, 8)), True)
    return Graph(torch.randint(nodes, (2, edges)), features, torch.randint(7, (nodes,)), torch.arange(nodes // 20))


def _rows(remote: gradwire.Client, name: str, graph: Graph, target: float | None, rounds: int) -> Iterator[Row]:
    weights = graph.initial_weights()
    adjacency, features = graph.adjacency.to_sparse_csr(), graph.features.to_sparse_csr()
    fused = remote.value_and_grad(Network(remote, graph).loss)

    kept = KeptTranspose(adjacency), KeptTranspose(features)

    def op_by_op(adjacency: Any, features: Any, mm: Any, matmul: Any, relu: Any) -> Any:
        logits = mm(adjacency, matmul(relu(mm(adjacency, mm(features, weights[0]))), weights[1]))
        loss = torch.nn.functional.cross_entropy(logits[graph.train], graph.labels[graph.train])
        return loss, list(torch.autograd.grad(loss, weights))

    steps = {
        "ours": lambda: fused(weights),
        "our own calls, op by op": lambda: op_by_op(adjacency, features, remote.sparse.mm, remote.matmul, remote.relu),
        "local torch": lambda: op_by_op(*kept, torch.sparse.mm, torch.matmul, torch.relu),
    }
    for step in steps.values():
        torch.testing.assert_close(step(), steps["ours"](), atol=1e-5, rtol=1e-3)
    times = interleave(steps, rounds)
    for beside, goal in zip(list(steps)[1:], (target, None), strict=True):
        yield Row(f"fused GCN step, {name}", beside, times["ours"], times[beside], goal)


def training_steps(address: str, cora: Path, rounds: int) -> Iterator[Row]:
    with slow_link(address) as slow, gradwire.connect(slow) as remote:
        if cora.exists():
            yield from _rows(remote, "Cora", Graph.load(cora), 5, rounds)
        else:
            print(f"Left out, because {cora} is missing: Cora")
        yield from _rows(remote, "500,000 nodes", _random_graph(500_000, 5_000_000), None, min(rounds, 3))
