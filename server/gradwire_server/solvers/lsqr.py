"""SciPy's LSQR and LSMR, with their products on the device. Stopping early regularises, so SciPy must decide when."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gradwire_protos.ir.indices import Array
from gradwire_server.kernels.host_arrays import array_of
from gradwire_server.kernels.registry import KernelCall
from gradwire_server.solvers.operators import Map, Operator

# The reasons for stopping that leave the problem unsolved: two limits on the condition, and that on the iterations.
CUT_SHORT, OUT_OF_STEPS = (3, 6, 7), 7


def run(
    call: KernelCall, a: Operator, b: Tensor, *, lsmr: bool, maxiter: int, **options: float
) -> tuple[Tensor, list[float]]:
    """The solution as a column, and the numbers that follow it in SciPy's result."""
    import scipy.sparse.linalg

    def on_device(product: Map) -> Any:
        def times(x: Array) -> Array:
            call.check()
            return array_of(product(torch.from_numpy(x.reshape(-1, 1)).to(b)).cpu())

        return times

    with call.holding_on_host() as grow_to, np.errstate(all="ignore"):
        # Beside a GPU, these are SciPy's own vectors. On a CPU they are among those that the op has announced.
        grow_to(0 if call.device.type == "cpu" else 8 * sum(a.shape) * b.itemsize)
        right = array_of(b.view(-1).cpu())
        functions: Any = scipy.sparse.linalg
        linear = functions.LinearOperator(a.shape, on_device(a), on_device(a.adjoint), dtype=right.dtype)
        if lsmr:
            x, *report = functions.lsmr(linear, right, maxiter=maxiter, **options)
        else:
            x, *report, _ = functions.lsqr(linear, right, iter_lim=maxiter, **options)
        return torch.from_numpy(x[:, None].copy()).to(b), list(map(float, report))
