"""The two queues of work on a GPU: the main stream, and a priority stream on which short calls overtake long ones.

A call waits for its stream before it ends, so a stored value is always complete. What calls share while they are in
flight, such as derived forms and constants, is ordered only within one stream, and must not cross to the other.
"""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor


class _ThisThread(threading.local):
    on_priority_stream = False


_this_thread = _ThisThread()


def on_priority_stream() -> bool:
    return _this_thread.on_priority_stream


class CudaStreams:
    def __init__(self, device: torch.device) -> None:
        self._main = torch.cuda.default_stream(device)
        self._priority = torch.cuda.Stream(device, priority=-1)
        self._lock = threading.Lock()
        self._long_calls = 0

    @contextmanager
    def for_call(self, *, is_short: bool) -> Iterator[None]:
        """Ends once the device has run the block's work, so its time and its faults count as this call's."""
        with self._lock:
            _this_thread.on_priority_stream = is_short and self._long_calls > 0
            self._long_calls += not is_short
        stream = self._priority if on_priority_stream() else self._main
        try:
            with torch.cuda.stream(stream):
                try:
                    yield
                finally:
                    stream.synchronize()
        finally:
            _this_thread.on_priority_stream = False
            with self._lock:
                self._long_calls -= not is_short

    def hand_over(self, tensors: Iterable[Tensor]) -> None:
        """For what a call on the priority stream stores. Once freed, it is not reused while the main one reads it."""
        for tensor in tensors:
            tensor.record_stream(self._main)
