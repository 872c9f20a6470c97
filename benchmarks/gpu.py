"""Our kernels beside torch's and CuPy's, all on one device with the operands already there.

On a CPU, NumPy and SciPy stand in for CuPy, whose interface is theirs. That checks only this script.
"""

import argparse
import inspect
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import torch

from benchmarks.in_process import finished, kernel, op, open_device
from benchmarks.kernels import RTOL, agree, check_solution, with_gaps
from benchmarks.timing import HEADER, Row, interleave, is_installed
from gradwire_protos.ir.program import gradient_of
from gradwire_server import devices
from tests.solvers.problems import poisson

Step = Callable[[], Any]

_MODULES = ("sparse", "sparse.linalg", "ndimage", "fft")


class Peer(NamedTuple):
    name: str
    xp: Any
    sparse: Any
    linalg: Any
    ndimage: Any
    fft: Any


class Contest(NamedTuple):
    work: str
    beside: str
    ours: Step
    theirs: Step
    target: float | None = None


def _array_library(device: torch.device) -> Peer | None:
    if device.type == "cpu":
        return Peer("NumPy and SciPy", np, *[import_module(f"scipy.{name}") for name in _MODULES])
    if not is_installed("cupy"):
        return None
    peer = Peer("CuPy", import_module("cupy"), *[import_module(f"cupyx.scipy.{name}") for name in _MODULES])
    peer.xp.cuda.Device(device.index).use()
    return peer


def _tensor(array: Any) -> torch.Tensor:
    return torch.from_dlpack(array).cpu()


def _medians(device: torch.device, peer: Peer | None, scale: int) -> Iterator[Contest]:
    for shape, dim in (((16, 512, 512 * scale), 0), ((2048 * scale, 1024), 1), ((scale << 21,), 0)):
        x = with_gaps(*shape)
        work, local = f"nanmedian, {' x '.join(map(str, shape))}", torch.from_numpy(x).to(device)
        # torch's median is the lower middle.
        ours, theirs = kernel(op("nanmedian", 1, dim=dim, mode="min"), [x], str(device)), partial(local.nanmedian, dim)
        agree(ours()[0], theirs().values)
        yield Contest(work, "torch", ours, theirs, 3)
        if peer:
            ours = kernel(op("nanmedian", 1, dim=dim), [x], str(device))
            theirs = partial(peer.xp.nanmedian, peer.xp.asarray(x), dim)
            agree(ours()[0].reshape(-1), _tensor(theirs().reshape(-1)))
            yield Contest(work, peer.name, ours, theirs)


def _running_medians(device: torch.device, peer: Peer | None, scale: int) -> Iterator[Contest]:
    if not peer:
        return
    for shape, size in (((256 * scale,) * 2, (5, 5)), ((128 * scale,) * 2, (25, 25)), ((scale << 17,), (1001,))):
        x = np.random.default_rng(0).standard_normal(shape, np.float32)
        ours = kernel(op("nanmedian_filter", 1, size=size), [x], str(device))
        theirs = partial(peer.ndimage.median_filter, peer.xp.asarray(x), size)
        agree(ours()[0], _tensor(theirs()))
        yield Contest(f"median filter of {size} over {shape}", peer.name, ours, theirs)


def _products(device: torch.device, peer: Peer | None, scale: int) -> Iterator[Contest]:
    rows, random, name = 20_000 * scale, np.random.default_rng(0), str(device)
    positions = random.integers(rows, size=(2, 2, 10 * rows), dtype=np.int32)
    a, b = (
        scipy.sparse.csr_matrix((random.random(10 * rows, np.float32), tuple(each)), shape=(rows, rows))
        for each in positions
    )
    x, cotangent = random.random((2, rows, 64), np.float32)
    torch_a, torch_b = (
        torch.sparse_csr_tensor(*map(torch.from_numpy, (m.indptr, m.indices, m.data)), m.shape).to(device)
        for m in (a, b)
    )
    torch_x, torch_cotangent = (torch.from_numpy(each).to(device) for each in (x, cotangent))
    size = f"{10 * rows:,} entries"

    forward = kernel(op("sparse.mm", 2), [a, x], name)
    agree(forward()[0], torch_a @ torch_x)
    yield Contest(f"sparse x dense, {size}", "torch", forward, lambda: torch_a @ torch_x, 1)
    if peer:
        peer_a, peer_x = peer.sparse.csr_matrix(a), peer.xp.asarray(x)
        agree(forward()[0], _tensor(peer_a @ peer_x))
        yield Contest(f"sparse x dense, {size}", peer.name, forward, lambda: peer_a @ peer_x)

    def with_gradient() -> Any:
        variable = torch_x.detach().requires_grad_()
        return torch.autograd.grad(torch.sparse.mm(torch_a, variable), variable, torch_cotangent)

    backward = kernel(gradient_of(op("sparse.mm", 2), (1,), (0,)), [a, x, cotangent], name)
    agree(backward()[0], with_gradient()[0])
    yield Contest("the same, with the dense gradient", "torch", lambda: (forward(), backward()), with_gradient, 1)

    for work, program, theirs, target in (
        ("sparse x sparse", op("sparse.mm", 2), lambda: torch_a @ torch_b, 1),
        ("sparse add", op("add", 2), lambda: torch_a + torch_b, None),
    ):
        ours = kernel(program, [a, b], name)
        # torch does not promise the order of a row's entries.
        agree(ours()[0].sort().values, theirs().values().sort().values)
        yield Contest(f"{work}, {size} each", "torch", ours, theirs, target)


def _transforms(device: torch.device, peer: Peer | None, scale: int) -> Iterator[Contest]:
    x = np.random.default_rng(0).standard_normal((1024 * scale, 4096), np.float32)
    work, ours = f"rfft, {len(x)} x 4096", kernel(op("fft.r2c", 1, dim=(1,), forward=True), [x], str(device))
    theirs = partial(torch.fft.rfft, torch.from_numpy(x).to(device))
    agree(ours()[0], theirs())
    yield Contest(work, "torch", ours, theirs, 1)
    if peer:
        theirs = partial(peer.xp.fft.rfft, peer.xp.asarray(x))
        agree(ours()[0], _tensor(theirs()).cfloat())
        yield Contest(work, peer.name, ours, theirs)
        ours, theirs = kernel(op("fft.dct", 1, dim=(1,)), [x], str(device)), partial(peer.fft.dct, peer.xp.asarray(x))
        agree(ours()[0], _tensor(theirs()))
        yield Contest(f"dct, {len(x)} x 4096", peer.name, ours, theirs)


def _solves(device: torch.device, peer: Peer | None, scale: int) -> Iterator[Contest]:
    if not peer:
        return
    # CuPy called it `tol` before version 14.
    tolerance = {"rtol" if "rtol" in inspect.signature(peer.linalg.cg).parameters else "tol": RTOL}
    for side in sorted({300, max(125 * scale, 300)}):
        a, b = scipy.sparse.csr_matrix(poisson(side, side)), np.ones(side * side)
        jacobi = peer.sparse.csr_matrix(scipy.sparse.diags(1 / a.diagonal(), format="csr"))
        ours = kernel(op("sparse.cg", 2, rtol=RTOL), [a, b], str(device))
        theirs = partial(peer.linalg.cg, peer.sparse.csr_matrix(a), peer.xp.asarray(b), M=jacobi, **tolerance)
        for solution in (ours()[0].cpu(), _tensor(theirs()[0])):
            check_solution(a, solution.numpy(), b)
        yield Contest(f"cg, {side} x {side} Poisson grid", peer.name, ours, theirs, 1)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "Sparse (CSR tensor support is in beta|invariant checks are)")
    device = open_device(options.device)
    peer, is_gpu = _array_library(device), device.type == "cuda"
    print(f"{device} ({devices.describe(device)}), torch {torch.__version__}\n\n{HEADER}")
    for family in (_medians, _running_medians, _products, _transforms, _solves):
        for work, beside, ours, theirs, target in family(device, peer, 8 if is_gpu else 1):
            times = interleave({"ours": ours, "theirs": finished(theirs, device)}, options.rounds)
            print(Row(work, beside, **times, target=target if is_gpu else None), flush=True)
    # Last, because a kernel can be retired at the first use of any variant.
    print("\nKernels: " + "; ".join(f"{name}: {state}" for name, state in devices.kernels_in_use().items()))


if __name__ == "__main__":
    main()
