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
from gradwire_server.engine.execution import Execution

T = TypeVar("T")

# Up to this, torch's own loops over elements are not shared out, so their vectors end in the same places either way.
_MOST_ELEMENTS = 1 << 14
_BY_ELEMENT = ("gelu", "exp", "log", "tanh")
# These give each row to one thread, or round exactly.
_MOST_ELEMENTS_IN_ROWS = (1 << 16) - 1
_BY_ROW = ("nll_loss", "weighted_nll_loss", "embedding", "segment_reduce", "sqrt")
_BY_LAST_DIM = ("softmax", "log_softmax", "softmax_backward", "log_softmax_backward")

# `torch.set_num_threads` empties oneDNN's caches and reaches other threads. These hold for the caller alone.
_torch = ctypes.PyDLL(torch._C.__file__)
_set_openmp_threads: Any = getattr(_torch, "omp_set_num_threads", None)
_set_mkl_threads: Any = getattr(_torch, "MKL_Set_Num_Threads_Local", lambda count: 0)


def _is_small(step: Step, *, is_backward: bool) -> bool:
    """It goes by specs alone, and picks only ops whose bits do not depend on the number of threads."""
    node = step.node
    assert isinstance(node, Apply)
    if any(x.is_sparse for x in step.operands):
        return False
    name = node.params["function"] if node.name == "foreach" else node.name
    largest = max([prod(x.shape) for x in (*step.operands, *step.results)])
    if name in _BY_LAST_DIM:
        return largest <= _MOST_ELEMENTS_IN_ROWS and node.params["dim"] in (-1, step.operands[0].ndim - 1)
    if name in _BY_ROW or (name == "layer_norm" and not is_backward):
        return largest <= _MOST_ELEMENTS_IN_ROWS
    return name in _BY_ELEMENT and largest <= _MOST_ELEMENTS


def limited(
    run: Callable[[Execution, list[Any]], T], step: Step, *, is_backward: bool = False
) -> Callable[[Execution, list[Any]], T]:
    """`run`, on one thread if the op's step is small."""
    if not _set_openmp_threads or backend.active().is_cuda or not _is_small(step, is_backward=is_backward):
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
