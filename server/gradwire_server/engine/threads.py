"""Keeps a small step on the thread that runs it.

torch and MKL share some ops among all cores however small they are. That takes longer than the work, and if another
process has one of the cores, such as a client on this machine, each such op waits a millisecond for its last thread.
"""

import ctypes
from collections.abc import Callable
from math import prod
from typing import Any, TypeVar

import torch

from gradwire_protos.ir.planning import Step
from gradwire_protos.ir.program import Apply
from gradwire_server import backend
from gradwire_server.engine import compute_costs
from gradwire_server.engine.execution import Execution
from gradwire_server.kernels.cpu.blocks import ONE_THREAD_MULTIPLICATIONS

T = TypeVar("T")

# torch shares most ops out above this many elements, and the ones below at any size.
_GRAIN = 1 << 15
_SHARED_OUT = {
    *("gelu", "exp", "log", "tanh", "sqrt", "layer_norm", "nll_loss", "weighted_nll_loss", "embedding"),
    *("segment_reduce", "softmax", "log_softmax", "softmax_backward", "log_softmax_backward"),
}
# Each takes one core a few tenths of a millisecond.
_MOST_ELEMENTS = 1 << 18
_MOST_SCORES = 1 << 14

# `torch.set_num_threads` empties oneDNN's caches and reaches other threads. These hold for the caller alone.
_torch = ctypes.PyDLL(torch._C.__file__)
_set_openmp_threads: Any = getattr(_torch, "omp_set_num_threads", None)
_set_mkl_threads: Any = getattr(_torch, "MKL_Set_Num_Threads_Local", lambda count: 0)


def _is_small(step: Step) -> bool:
    """The last bits of a sum depend on the number of threads, so this goes by the step's own specs alone."""
    node = step.node
    assert isinstance(node, Apply)
    if any(x.is_sparse for x in step.operands):
        return False
    name = node.params["function"] if node.name == "foreach" else node.name
    result = step.results[0]
    if name in ("matmul", "addmm"):
        return prod(result.shape) * prod(step.operands[0].shape[-1:]) <= ONE_THREAD_MULTIPLICATIONS
    if name == "attention":
        return prod(result.shape[:3]) * step.operands[1].shape[2] <= _MOST_SCORES
    if name == "convolution":
        return prod(result.shape) * prod(step.operands[1].shape[1:]) <= ONE_THREAD_MULTIPLICATIONS
    largest = max([prod(x.shape) for x in (*step.operands, *step.results)])
    is_shared_out = largest > _GRAIN or name in _SHARED_OUT or name.startswith("fft.")
    # Few elements can still mean much arithmetic, as under a wide window.
    return largest <= _MOST_ELEMENTS and is_shared_out and compute_costs.is_short_step(step)


def limited(run: Callable[[Execution, list[Any]], T], step: Step) -> Callable[[Execution, list[Any]], T]:
    """`run`, on one thread if the op's step is small."""
    if not _set_openmp_threads or backend.active().is_cuda or not _is_small(step):
        return run

    def on_one_thread(execution: Execution, values: list[Any]) -> T:
        # A thread's first call of this sets its counts, which must not happen later.
        threads = torch.get_num_threads()
        _set_openmp_threads(1)
        mkl_threads = _set_mkl_threads(1)
        try:
            return run(execution, values)
        finally:
            _set_openmp_threads(threads)
            _set_mkl_threads(mkl_threads)

    return on_one_thread
