"""torch's functions of sparse tensors, in terms of ours. Importing this fills the table of handlers.

They are caught by name above autograd, because torch's own gradients build dense matrices or stop at the first order.
The same table serves below it, for the ops that torch's C++ code calls.
"""

from gradwire.frontends.torch.device.sparse import (
    arithmetic,
    construction,
    conversions,
    functions,
    joining,
    parts,
    selecting,
)
from gradwire.frontends.torch.device.sparse.hooks import install

__all__ = ["arithmetic", "construction", "conversions", "functions", "install", "joining", "parts", "selecting"]
