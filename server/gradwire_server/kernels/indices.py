"""The check that an index passes before a kernel uses it.

On CUDA an index out of range is a device-side assert, which only a restart cures.
"""

from functools import partial

import torch
from torch import Tensor

from gradwire_protos.errors import InvalidArgument
from gradwire_server import backend, derived
from gradwire_server.kernels.registry import Context

# Python finds the range of this few values before torch has started.
_FEW = 128


def _range_of(index: Tensor) -> tuple[int, ...]:
    if index.ndim == 1 and index.numel() <= _FEW and index.dtype == torch.int64:
        values = index.tolist()
        return min(values), max(values)
    return tuple(torch.stack(index.long().aminmax()).tolist())


def host_range(index: Tensor) -> tuple[int, ...] | None:
    """Bounds on the values of an int64 index, unless finding them would make the host wait for a device."""
    if backend.active().is_for_gpu or index.dtype != torch.int64 or not index.numel():
        return None
    return derived.of_tensor(index, "range", partial(_range_of, index))


def _positions(index: Tensor, wrapping_at: int | None) -> Tensor:
    return index.long() if wrapping_at is None else index.long().remainder(wrapping_at)


def in_range(context: Context, index: Tensor, length: int, *, wraps: bool = False) -> Tensor:
    """The index as int64, safe for a dim of this length. With `wraps`, negative values count from the end.

    A value out of range fails the call, though on a GPU only once the run has ended: until then it is clamped.
    A stored index remembers its range, also for its views.
    """
    if not index.numel():
        return index.long()
    lowest = -length if wraps else 0

    def failure(value: int | Tensor) -> InvalidArgument:
        return InvalidArgument(f"index holds {int(value)}, out of range for a dim of length {length}")

    if not length:
        raise failure(index.reshape(-1)[:1].long())
    # Reading the range makes a GPU wait, so there it pays only for an index that remembers it.
    whole = derived.whole_of(index)
    is_remembered = derived.memo_of(whole) is not None
    if is_remembered or not backend.active().is_for_gpu:
        least, most = (
            derived.of_tensor(whole, "range", partial(_range_of, whole)) if is_remembered else _range_of(index)
        )
        if lowest <= least and most < length:
            if index.dtype == torch.int64 and least >= 0:
                return index
            make = partial(_positions, index, length if least < 0 else None)
            # Where sums need a sort, the copy is remembered too, so that it can remember its order.
            return derived.of_part(index, ("positions", length), make) if backend.active().add_runs else make()
    wide = index.long()
    safe = wide.clamp(lowest, length - 1)
    holds, at = (safe == wide).reshape(-1).min(0)
    # The failure waits until the run ends, so it keeps this one value and not the whole index.
    context.expectations.expect(holds, partial(failure, wide.take(at)))
    return safe.remainder_(length) if wraps else safe
