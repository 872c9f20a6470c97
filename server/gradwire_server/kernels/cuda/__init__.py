"""The GPU's side: few launches, few waits for the device, and no sum whose order depends on timing."""

import threading

from torch import Tensor

from gradwire_server.backend import Backend
from gradwire_server.kernels.cuda import cusparse
from gradwire_server.kernels.plain import keys, middles


def _accumulate(totals: Tensor, slots: Tensor, terms: Tensor) -> None:
    if totals.is_floating_point():
        # `index_add_` adds atomically, in an order that varies. This sorts the slots, and adds each run in order.
        totals.index_put_((slots,), terms, accumulate=True)
    else:
        totals.index_add_(0, slots, terms)


PLAIN = Backend(
    name="cuda",
    defers_checks=True,
    quotient=keys.quotient,
    sort_keys=keys.sort_keys,
    offsets=keys.offsets,
    union=keys.union,
    intersection=keys.intersection,
    accumulate=_accumulate,
    most_repeats=len,
    multiply=cusparse.multiply,
    sample=cusparse.sample,
    find_middles=middles.find_middles,
    # torch clears its cache of cuFFT plans without taking the lock under which it uses them.
    fft_lock=threading.RLock(),
    needs_hermitian_input=True,
)
