"""Solves with the two triangles of a factorisation, by SuperLU."""

from typing import Any

import torch
from scipy.sparse.linalg._dsolve import _superlu
from torch import Tensor

from gradwire_server.backend import Csr
from gradwire_server.kernels.host_arrays import array_of

# SciPy's `spsolve_triangular` calls this too, but copies and rescales the triangle each time, which takes far longer.
_gstrs: Any = _superlu.gstrs


def substitute(lower: Csr, upper: Csr, b: Tensor, transposed: bool) -> Tensor:
    triangles = [
        part for x in (lower, upper) for part in (len(b), len(x.col), *map(array_of, (x.values, x.col, x.crow)))
    ]
    x, _ = _gstrs("T" if transposed else "N", *triangles, array_of(b))
    return torch.from_numpy(x)
