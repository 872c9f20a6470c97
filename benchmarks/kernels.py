"""Sparse ops and medians beside local libraries, with the wire and without it."""

import os
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from typing import Any
from unittest.mock import patch

import numpy as np
import scipy.io
import scipy.sparse
import scipy.sparse.linalg
import torch
from torch import Tensor

import gradwire
from benchmarks.in_process import kernel, op
from benchmarks.timing import Row, interleave, is_installed
from gradwire_protos.ir.program import gradient_of
from gradwire_server import cli
from tests.solvers.problems import poisson
from tests.support.servers import ROOT

RTOL = 1e-6


def random_coo(rows: int, entries: int) -> Tensor:
    return torch.sparse_coo_tensor(torch.randint(rows, (2, entries)), torch.randn(entries), (rows, rows))


def agree(found: Any, expected: Any) -> None:
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3, equal_nan=True, check_device=False)


def products(remote: gradwire.Client, device: str, rounds: int) -> Iterator[Row]:
    coo, b, cotangent = random_coo(20_000, 200_000).coalesce(), torch.randn(20_000, 64), torch.randn(20_000, 64)

    def differentiate(mm: Callable[..., Tensor], a: Tensor) -> list[Tensor]:
        operands = a.detach().requires_grad_(), b.detach().requires_grad_()
        product = mm(*operands)
        for_a, for_b = torch.autograd.grad(product, operands, cotangent)
        return [product, for_a._values() if for_a.is_sparse else for_a.values(), for_b]

    # torch's own gradient for a COO matrix is dense on its way, so a user who knows that takes CSR, or a library.
    peers = {"torch CSR": partial(differentiate, torch.sparse.mm, coo.to_sparse_csr())}
    if is_installed("torchsparsegradutils"):
        from torchsparsegradutils import sparse_mm

        peers["torchsparsegradutils, COO"] = partial(differentiate, sparse_mm, coo)
    ours = partial(differentiate, remote.sparse.mm, coo)
    for name, step in peers.items():
        agree(ours(), step())
        yield Row("sparse.mm and both gradients", f"local {name}", **interleave({"ours": ours, "theirs": step}, rounds))

    forward = kernel(op("sparse.mm", 2), (coo, b), device)
    backward = kernel(gradient_of(op("sparse.mm", 2), (0, 1), (0,)), (coo, b, cotangent), device)
    steps = {"ours": lambda: forward() + backward(), "theirs": peers["torch CSR"]}
    agree(steps["ours"](), steps["theirs"]())
    yield Row("the same kernels, pinned, no wire", "local torch CSR", **interleave(steps, rounds), target=1.5)


def with_gaps(*shape: int) -> Any:
    random = np.random.default_rng(0)
    return np.where(random.random(shape) < 0.1, np.float32("nan"), random.standard_normal(shape, np.float32))


def medians(remote: gradwire.Client, device: str, rounds: int) -> Iterator[Row]:
    frames = with_gaps(16, 512, 512)
    steps = {"ours": lambda: remote.nanmedian(frames, 0), "theirs": lambda: np.nanmedian(frames, 0)}
    agree(steps["ours"](), steps["theirs"]())
    yield Row("nanmedian, 16 x 512 x 512", "local NumPy", **interleave(steps, rounds), target=2.5)
    if not is_installed("bottleneck"):
        return
    import bottleneck

    for x, dim, target in ((frames, 0, 1.5), (with_gaps(4096, 1024), 1, 1.5), (with_gaps(1 << 23), 0, 1.2)):
        steps = {
            "ours": kernel(op("nanmedian", 1, dim=dim), (x,), device),
            "theirs": partial(bottleneck.nanmedian, x, dim),
        }
        agree(steps["ours"]()[0], torch.as_tensor(steps["theirs"](), dtype=torch.float32))
        work = f"nanmedian kernel, {' x '.join(map(str, x.shape))}"
        yield Row(work, "bottleneck", **interleave(steps, rounds), target=target)


def patterns(remote: gradwire.Client, device: str, rounds: int) -> Iterator[Row]:
    """In a process whose idle OpenMP threads sleep, as the server's do. Here they would spin on our kernels' cores."""
    with patch.dict(os.environ, cli.ENVIRONMENT), ProcessPoolExecutor(1, get_context("spawn")) as pool:
        rows = pool.submit(_listed_pattern_rows, device, rounds).result()
    yield from rows


def _listed_pattern_rows(device: str, rounds: int) -> list[Row]:
    warnings.filterwarnings("ignore", "Sparse (CSR tensor support is in beta|invariant checks are)")
    torch.manual_seed(0)
    return list(_pattern_rows(device, rounds))


def _pattern_rows(device: str, rounds: int) -> Iterator[Row]:
    raw = random_coo(100_000, 10**6)
    x = raw.coalesce()
    # Half of the second pattern is shared with the first.
    shared = torch.sparse_coo_tensor(x.indices()[:, ::2], x.values()[::2] * 2, x.shape)
    y = (shared + random_coo(100_000, 500_000)).coalesce()
    x_csr, y_csr = x.to_sparse_csr(), y.to_sparse_csr()

    def in_scipy(tensor: Tensor) -> Any:
        return scipy.sparse.coo_array((tensor._values().numpy(), tuple(tensor._indices().int().numpy())), shape=x.shape)

    x_scipy, y_scipy, raw_scipy = in_scipy(x).tocsr(), in_scipy(y).tocsr(), in_scipy(raw)
    contests: dict[str, dict[str, Callable[[], Any]]] = {
        "add": {"SciPy": lambda: x_scipy + y_scipy, "torch COO": lambda: x + y, "torch CSR": lambda: x_csr + y_csr},
        "mul": {"SciPy": lambda: x_scipy * y_scipy, "torch COO": lambda: x * y, "torch CSR": lambda: x_csr * y_csr},
        "coalesce": {"SciPy": raw_scipy.tocsr, "torch COO": raw.coalesce},
    }
    for name, peers in contests.items():
        operands = (raw,) if name == "coalesce" else (x, y)
        ours = kernel(op(name, len(operands)), operands, device, pinned=name != "coalesce")
        agree(ours()[0], torch.from_numpy(peers["SciPy"]().data))
        times = interleave({"ours": ours, **peers}, rounds)
        fastest = min(peers, key=lambda peer: times[peer].median)
        yield Row(f"{name} kernel, 10^6 entries", fastest, times["ours"], times[fastest], None if name == "mul" else 1)

    steps = {"ours": kernel(op("sparse.mm", 2), (x_scipy, y_scipy), device), "theirs": lambda: x_scipy @ y_scipy}
    agree(steps["ours"]()[0], torch.from_numpy(steps["theirs"]().sorted_indices().data))
    yield Row("sparse x sparse kernel, 10^6 entries each", "SciPy", **interleave(steps, rounds), target=1)


def check_solution(a: Any, x: Any, b: Any) -> None:
    # A peer judges only its own running residual, which drifts from the true one.
    assert np.linalg.norm(a @ x - b) <= 2 * RTOL * np.linalg.norm(b)


def solves(remote: gradwire.Client, device: str, rounds: int) -> Iterator[Row]:
    """Over the wire, with the matrix pinned. SciPy gets the same preconditioner."""
    systems = {"300 x 300 Poisson grid": poisson(300, 300)}
    if (path := ROOT.parent / "shared" / "data" / "bcsstk13.mtx").exists():
        systems[path.stem] = scipy.sparse.csr_array(scipy.io.mmread(path))
    for name, a in systems.items():
        b, jacobi = np.ones(a.shape[0]), scipy.sparse.diags_array(1 / a.diagonal())
        steps = {
            "ours": partial(remote.sparse.cg, remote.pin(a), b, rtol=RTOL),
            "theirs": partial(scipy.sparse.linalg.cg, a, b, rtol=RTOL, M=jacobi),
        }
        check_solution(a, steps["ours"](), b)
        check_solution(a, steps["theirs"]()[0], b)
        yield Row(f"cg, {name}", "local SciPy", **interleave(steps, rounds), target=1)
