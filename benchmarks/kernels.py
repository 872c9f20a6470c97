"""Sparse products and medians beside local libraries, with the wire and without it."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

import gradwire
from benchmarks.timing import Row, interleave, is_installed
from gradwire.local import dense, readers
from gradwire_protos.ir.planning import plan
from gradwire_protos.ir.program import Apply, Program, gradient_of, program_of
from gradwire_protos.ops import OPS
from gradwire_protos.wire.codec import HostTensor
from gradwire_server.engine import executor, transfer
from gradwire_server.sparse.tensor import Sparse


class _Unlimited:
    def reserve(self, nbytes: int) -> None: ...

    def check(self) -> None: ...


def _op(name: str, arity: int, **params: Any) -> Program:
    return program_of(Apply(OPS[name], tuple(range(arity)), OPS[name].bind(params)))


def _kernel(program: Program, arguments: Sequence[Any], device: str, *, pinned: bool = True) -> Callable[[], Any]:
    """What the server does between receiving and sending. Unpinned, that includes building the patterns."""
    operands = [readers.to_operand(x) for x in arguments]
    hosted = [HostTensor(x.spec, dense.to_host(x.values), x.pattern.index if x.pattern else ()) for x in operands]
    checked = plan(program, [x.spec for x in operands])

    def load() -> list[Any]:
        return [transfer.load(x, torch.device(device)) for x in hosted]

    loaded = load()

    def run() -> Any:
        results = executor.run(checked, loaded if pinned else load(), _Unlimited())
        if device != "cpu":
            torch.cuda.synchronize(device)
        return [(x.values if isinstance(x, Sparse) else x) for x in results]

    return run


def random_coo(rows: int, entries: int) -> Tensor:
    return torch.sparse_coo_tensor(torch.randint(rows, (2, entries)), torch.randn(entries), (rows, rows))


def _agree(found: Any, expected: Any) -> None:
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3, equal_nan=True, check_device=False)


def products(remote: gradwire.Client, device: str, rounds: int) -> Iterator[Row]:
    coo, b, cotangent = random_coo(20_000, 200_000).coalesce(), torch.randn(20_000, 64), torch.randn(20_000, 64)

    def differentiate(mm: Callable[..., Tensor], a: Tensor) -> list[Tensor]:
        operands = a.detach().requires_grad_(), b.detach().requires_grad_()
        product = mm(*operands)
        for_a, for_b = torch.autograd.grad(product, operands, cotangent)
        return [product, for_a._values() if for_a.is_sparse else for_a.values(), for_b]

    steps = {
        "ours": partial(differentiate, remote.sparse.mm, coo),
        "torch COO": partial(differentiate, torch.sparse.mm, coo),
    }
    if is_installed("torchsparsegradutils"):
        from torchsparsegradutils import sparse_mm

        steps["torchsparsegradutils"] = partial(differentiate, sparse_mm, coo)
    for (name, step), target in zip(list(steps.items())[1:], (10, 2), strict=False):
        _agree(steps["ours"](), step())
        times = interleave({"ours": steps["ours"], "theirs": step}, rounds)
        yield Row("sparse.mm and both gradients", f"local {name}", **times, target=target)

    forward = _kernel(_op("sparse.mm", 2), (coo, b), device)
    backward = _kernel(gradient_of(_op("sparse.mm", 2), (0, 1), (0,)), (coo, b, cotangent), device)
    steps = {
        "ours": lambda: forward() + backward(),
        "theirs": partial(differentiate, torch.sparse.mm, coo.to_sparse_csr()),
    }
    _agree(steps["ours"](), steps["theirs"]())
    yield Row("the same kernels, pinned, no wire", "local torch CSR", **interleave(steps, rounds), target=1.5)


def with_gaps(*shape: int) -> Any:
    random = np.random.default_rng(0)
    return np.where(random.random(shape) < 0.1, np.float32("nan"), random.standard_normal(shape, np.float32))


def medians(remote: gradwire.Client, device: str, rounds: int) -> Iterator[Row]:
    frames = with_gaps(16, 512, 512)
    steps = {"ours": lambda: remote.nanmedian(frames, 0), "theirs": lambda: np.nanmedian(frames, 0)}
    _agree(steps["ours"](), steps["theirs"]())
    yield Row("nanmedian, 16 x 512 x 512", "local NumPy", **interleave(steps, rounds), target=2.5)
    if not is_installed("bottleneck"):
        return
    import bottleneck

    for x, dim, target in ((frames, 0, 1.5), (with_gaps(4096, 1024), 1, 1.5), (with_gaps(1 << 23), 0, 1.2)):
        steps = {
            "ours": _kernel(_op("nanmedian", 1, dim=dim), (x,), device),
            "theirs": partial(bottleneck.nanmedian, x, dim),
        }
        _agree(steps["ours"]()[0], torch.as_tensor(steps["theirs"](), dtype=torch.float32))
        work = f"nanmedian kernel, {' x '.join(map(str, x.shape))}"
        yield Row(work, "bottleneck", **interleave(steps, rounds), target=target)


def patterns(remote: gradwire.Client, device: str, rounds: int) -> Iterator[Row]:
    if not is_installed("scipy"):
        return
    import scipy.sparse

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
        ours = _kernel(_op(name, len(operands)), operands, device, pinned=name != "coalesce")
        _agree(ours()[0], torch.from_numpy(peers["SciPy"]().data))
        times = interleave({"ours": ours, **peers}, rounds)
        fastest = min(peers, key=lambda peer: times[peer].median)
        yield Row(f"{name} kernel, 10^6 entries", fastest, times["ours"], times[fastest])
