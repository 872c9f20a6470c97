"""The kernels. Importing this fills their table.

Each of `_GROUPS` is a folder with a file for each family of ops. `cpu/`, `cuda/` and `plain/` hold what differs between
devices, and the loose files what kernels share. A sparse tensor is a pattern and dense values, so ordinary autograd
differentiates them all.
"""

import importlib
import pkgutil

from gradwire_server import backend
from gradwire_server.kernels.cpu import CPU
from gradwire_server.kernels.registry import KERNELS, has_rule

_GROUPS = ("pointwise", "movement", "reducing", "nn", "linalg", "signal", "sparse")

for _name in _GROUPS:
    _group = importlib.import_module(f"{__name__}.{_name}")
    for _family in pkgutil.iter_modules(_group.__path__, f"{_group.__name__}."):
        importlib.import_module(_family.name)

__all__ = ["KERNELS", "has_rule"]

# Until a device is opened.
backend.activate(CPU)
