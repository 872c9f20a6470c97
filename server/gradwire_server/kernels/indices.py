"""The check that an index passes before a kernel uses it.

On CUDA an index out of range is a device-side assert, which only a restart cures.
"""

from functools import partial

import torch
from torch import Tensor

from gradwire_protos.errors import InvalidArgument
from gradwire_server import backend, derived
from gradwire_server.kernels.registry import Context


def _range_of(index: Tensor) -> tuple[int, ...]:
    return tuple(torch.stack(index.aminmax()).tolist())


def in_range(context: Context, index: Tensor, length: int, *, wraps: bool = False) -> Tensor:
    """The index as int64, safe for a dim of this length. With `wraps`, negative values count from the end.

    A value out of range fails the call, though on a GPU only once the run has ended: until then it is clamped.
    Pass the operand itself and reshape afterwards, because a pin remembers its range and a view of it does not.
    """
    wide = index.long()
    if not wide.numel():
        return wide
    lowest = -length if wraps else 0

    def failure(value: int | Tensor) -> InvalidArgument:
        return InvalidArgument(f"index holds {int(value)}, out of range for a dim of length {length}")

    if not length:
        raise failure(wide.reshape(-1)[0])
    # Reading the range makes a GPU wait, so there it pays only for an index that remembers it.
    if (memo := derived.memo_of(index)) or not backend.active().defers_checks:
        least, most = memo.derive("range", partial(_range_of, wide)) if memo else _range_of(wide)
        if lowest <= least and most < length:
            return wide.remainder(length) if least < 0 else wide
    safe = wide.clamp(lowest, length - 1)
    holds, at = (safe == wide).reshape(-1).min(0)
    # The failure waits until the run ends, so it keeps this one value and not the whole index.
    context.expectations.expect(holds, partial(failure, wide.take(at)))
    return safe.remainder_(length) if wraps else safe
