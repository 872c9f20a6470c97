"""torch's functions of sparse tensors, in terms of ours. Importing this fills the table of handlers.

`__torch_function__` catches them by name, above autograd, because torch's own gradients build dense matrices or stop at
the first order. `__torch_dispatch__` uses the same handlers below autograd, for the ops that torch's C++ code calls.
"""

from gradwire.frontends.torch.device.sparse import (
    accessors,
    arithmetic,
    construction,
    conversions,
    joining,
    selecting,
    unary,
)
from gradwire.frontends.torch.device.sparse.hooks import install

__all__ = ["accessors", "arithmetic", "construction", "conversions", "install", "joining", "selecting", "unary"]
