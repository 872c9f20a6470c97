"""A set-up is what a solver computes from a matrix before it solves: LU factors, or a multigrid hierarchy.

This gives one on the device: from the cache, which knows it by the matrix's content, or else from the host.
"""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from gradwire_protos.errors import LimitExceeded
from gradwire_protos.ir.indices import Array
from gradwire_server.kernels.host_arrays import array_of
from gradwire_server.kernels.registry import KernelCall
from gradwire_server.solvers import helper_processes
from gradwire_server.solvers.host import jobs, packing
from gradwire_server.solvers.operators import Operator

# Even dense, a matrix of so few rows is factorised in a few milliseconds, within these bytes for each element.
_SMALL_ROWS, _BYTES_PER_ELEMENT = 128, 160


def _on_host(tensor: Tensor) -> Array:
    return array_of(tensor.contiguous().cpu())


def digest(*parts: Tensor | Array | bytes) -> bytes:
    hashed = hashlib.sha256()
    for part in parts:
        data: Any = _on_host(part) if isinstance(part, Tensor) else part
        hashed.update(f"{getattr(data, 'dtype', '')} {len(data)};".encode())
        hashed.update(data)
    return hashed.digest()


def _packed(vectors: Sequence[Array]) -> Tensor:
    return torch.from_numpy(np.concatenate(packing.pieces(vectors)))


def _bytes_of(a: Operator) -> int:
    return sum([part.nbytes for part in a.csr[:3]])


def _copies(call: KernelCall, nbytes: int) -> int:
    return 0 if call.device.type == "cpu" else nbytes


def fingerprint(call: KernelCall, a: Operator) -> tuple[bytes, bytes]:
    """Of the pattern, and of the whole matrix."""

    def compute() -> tuple[bytes, bytes]:
        with call.holding_on_host() as grow_to:
            grow_to(_copies(call, _bytes_of(a)))
            of_pattern = digest(*a.matrix.index, repr(a.shape).encode())
            return of_pattern, digest(of_pattern, a.values)

    return a.derive("fingerprint", compute)


class SetUp(list[Tensor]):
    """Its vectors, which must not be written to. While a call holds this, their memory is claimed."""

    def __init__(self, call: KernelCall, block: Tensor) -> None:
        table = block[: packing.table_bytes(int(block[:8].view(torch.int64)))].view(torch.int64).tolist()
        super().__init__([block[place].view(getattr(torch, name)) for name, place in packing.places(table)])
        self.call = call


# Under a gradient, each solve of a loop holds its set-up until backward, and they may all be the same.
_in_use: WeakValueDictionary[tuple[int, bytes], SetUp] = WeakValueDictionary()


def _cached(call: KernelCall, key: bytes, make: Callable[[], Tensor]) -> SetUp:
    if (set_up := _in_use.get((id(call), key))) is None:
        known = call.recall(key)
        block = make() if known is None else known
        call.reserve(block.nbytes)
        block = block.to(call.device)
        if block is not known:
            call.remember(key, block)
        set_up = _in_use[id(call), key] = SetUp(call, block)
    return set_up


def cached(call: KernelCall, key: bytes, compute: Callable[[], Sequence[Tensor]]) -> SetUp:
    """For what is computed on the device. The tensors come back flat."""

    def make() -> Tensor:
        tensors = compute()
        with call.holding_on_host() as grow_to:
            grow_to(2 * sum([x.nbytes for x in tensors]))
            return _packed([_on_host(x) for x in tensors])

    return _cached(call, key, make)


def run(call: KernelCall, a: Operator, job: str, *options: str, by_pattern: bool = False) -> SetUp:
    """What a function of `host/jobs.py` gives for `a`. With `by_pattern`, it does not depend on the values."""
    if a.csr.col.dtype != torch.int32:
        raise LimitExceeded("a solver's set-up takes fewer than 2**31 entries")

    def make() -> Tensor:
        copies, values = _copies(call, _bytes_of(a)), a.values
        with call.holding_on_host() as grow_to:
            grow_to(copies + by_pattern * len(values))
            arrays = [*map(_on_host, a.matrix.index), np.ones(len(values), bool) if by_pattern else _on_host(values)]
            if a.shape[0] > _SMALL_ROWS:
                return helper_processes.run(call, (job, arrays, options), lambda nbytes: grow_to(copies + nbytes))
            grow_to(_BYTES_PER_ELEMENT * a.shape[0] ** 2)
            return _packed(jobs.run(job, [x.copy() for x in arrays], options))

    return _cached(call, digest(fingerprint(call, a)[not by_pattern], repr((job, options)).encode()), make)
