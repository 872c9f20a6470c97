"""The real server, which logs what each run would launch on a GPU, and each time that the host would wait for it."""

import json
import sys
import threading

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from gradwire_server import cli
from gradwire_server.engine import executor
from gradwire_server.kernels.cuda import launching

# On CUDA these bring a number to the host, such as the size of their result, or copy from it and wait.
WAITING = {
    *("_local_scalar_dense", "is_nonzero", "equal", "allclose", "nonzero", "masked_select", "bincount"),
    *("unique_consecutive", "_unique", "_unique2", "unique_dim", "lift_fresh"),
}
# On CUDA these add floats in an order that varies.
ATOMIC = {"index_add", "index_add_", "scatter_add", "scatter_add_"}
running = threading.local()


def has_mask(indices):
    return any(index is not None and index.dtype == torch.bool for index in indices)


class Trace(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.found = {"launches": [], "waits": [], "atomic": []}

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.overloadpacket.__name__, kwargs or {}
        if getattr(running, "trace", None):
            if (
                name in WAITING
                or (name == "repeat_interleave" and kwargs.get("output_size") is None)
                or (name in ("index", "index_put", "index_put_") and has_mask(args[1]))
            ):
                self.found["waits"].append(name)
            if name in ATOMIC and (args[0].is_floating_point() or args[0].is_complex()):
                self.found["atomic"].append(name)
            if not function.is_view and "empty" not in name:
                self.found["launches"].append(name)
        return function(*args, **kwargs)


def as_one(kind, name, function):
    """Counts a call that torch does not dispatch, and nothing within it."""

    def counted(*args, **kwargs):
        trace, running.trace = getattr(running, "trace", None), None
        if trace:
            trace.found[kind].append(name)
        try:
            return function(*args, **kwargs)
        finally:
            running.trace = trace

    return counted


def traced(execute):
    def run(*args, **kwargs):
        with Trace() as running.trace:
            try:
                return execute(*args, **kwargs)
            finally:
                print(json.dumps({"trace": running.trace.found}), file=sys.stderr, flush=True)
                running.trace = None

    return run


if __name__ == "__main__":
    for method in ("tolist", "numpy", "cpu"):
        setattr(torch.Tensor, method, as_one("waits", method, getattr(torch.Tensor, method)))
    launching.launch = as_one("launches", "triton", launching.launch)
    executor.execute = traced(executor.execute)
    cli.main()
