"""Downloads a stored value a block at a time, so that it can be read however full the memory is."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from math import prod
from typing import Any

import numpy as np
from torch import Tensor

from gradwire_protos.ir.indices import Array, crow_length, narrowest_index_type
from gradwire_protos.ir.spec import Layout, Shape, Spec
from gradwire_protos.wire.codec import HostTensor
from gradwire_protos.wire.framing import LazyArray
from gradwire_server.cuda_streams import CudaStreams
from gradwire_server.engine import transfer
from gradwire_server.memory.prediction import TRANSPORT_BYTES
from gradwire_server.sparse.pattern import Compressed, Pattern
from gradwire_server.sparse.tensor import Sparse, Value, values_of

# A copy from a GPU has a cost of its own, so these are longer than a chunk.
_COPIED_BYTES = 8 << 20
_LISTED_ENTRIES = 1 << 15

Download = Callable[[Tensor], Array]


def host_bytes(specs: Sequence[Spec]) -> int:
    """What reading these from a GPU takes on the host, where one pattern at a time is whole."""
    patterns = [8 * (x.nnz or 0) + (8 * prod(x.shape[:-1]) if x.layout is Layout.CSR else 0) for x in specs]
    in_transit = 3 * (sum([spec.values_bytes for spec in specs]) + sum(patterns))
    return max(patterns, default=0) + min(in_transit, 2 * _COPIED_BYTES + TRANSPORT_BYTES)


def lazily(value: Value, spec: Spec, streams: CudaStreams | None) -> HostTensor:
    download, values = partial(_download, streams), values_of(value)
    sent: Any
    if values.is_cpu or values.nbytes <= _COPIED_BYTES or not values.is_contiguous():
        sent = download(values)
    else:
        blocks = values.view(-1).split(_COPIED_BYTES // values.itemsize)
        sent = LazyArray(map(download, blocks), values.numel(), values.itemsize)
    if not isinstance(value, Sparse):
        return HostTensor(spec, sent)
    spec = spec._replace(nnz=len(value.pattern))
    index: Any = _index_of(_Positions(value.pattern, download), spec)
    return HostTensor(spec, sent, index)


def _download(streams: CudaStreams | None, tensor: Tensor) -> Array:
    with streams.for_call(is_short=True) if streams and not tensor.is_cpu else nullcontext():
        return transfer.to_host(tensor)


class _Positions:
    """Lists a pattern on the host, a block at a time."""

    def __init__(self, pattern: Pattern, download: Download) -> None:
        self._pattern, self._download = pattern, download
        self._columns = pattern.shape[-1] if pattern.shape else 1

    def keys(self) -> Iterator[Array]:
        """The row-major offsets of the entries."""
        given = self._pattern.given
        crow = self._download(given.crow) if isinstance(given, Compressed) else None
        for start in range(0, len(self._pattern), _LISTED_ENTRIES):
            part = self._download((given if isinstance(given, Tensor) else given.col)[start : start + _LISTED_ENTRIES])
            if crow is None:
                yield part
            else:
                rows = np.searchsorted(crow, np.arange(start, start + len(part), dtype=crow.dtype), "right") - 1
                yield rows * self._columns + part

    def coordinates(self, dims: Sequence[int]) -> Iterator[Array]:
        shape = self._pattern.shape
        for dim in dims:
            for keys in self.keys():
                yield keys // prod(shape[dim + 1 :]) % shape[dim]

    def crow(self, shape: Shape) -> Iterator[Array]:
        """Each matrix of a batch counts its entries from 0."""
        given, rows = self._pattern.given, shape[-2]
        held = self._download(given if isinstance(given, Tensor) else given.crow)

        def start_of(row: Array) -> Array:
            return np.searchsorted(held, row * self._columns) if isinstance(given, Tensor) else held[row]

        for start in range(0, crow_length(shape), _LISTED_ENTRIES):
            matrix, row = np.divmod(np.arange(start, min(start + _LISTED_ENTRIES, crow_length(shape))), rows + 1)
            yield start_of(matrix * rows + row) - start_of(matrix * rows)


def _index_of(positions: _Positions, spec: Spec) -> tuple[LazyArray, ...]:
    nnz, dims = spec.nnz or 0, range(spec.sparse_dim)
    dtype = narrowest_index_type(spec.sparse_shape, nnz)
    if spec.layout is Layout.COO:
        arrays = [(positions.coordinates(dims), len(dims) * nnz)]
    else:
        arrays = [(positions.crow(spec.shape), crow_length(spec.shape)), (positions.coordinates(dims[-1:]), nnz)]
    narrowed = partial(np.asarray, dtype=dtype.storage)
    return tuple([LazyArray(map(narrowed, blocks), size, dtype.itemsize) for blocks, size in arrays])
