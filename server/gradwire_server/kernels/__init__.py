"""The kernels, one file for each family. Importing this fills their table.

A sparse tensor is a pattern and dense values, so ordinary autograd differentiates them all.
"""

import importlib
import pkgutil

from gradwire_server import backend
from gradwire_server.kernels.cpu import CPU
from gradwire_server.kernels.registry import KERNELS, has_rule

for _family in pkgutil.iter_modules(__path__):
    if not _family.ispkg:
        importlib.import_module(f"{__name__}.{_family.name}")

__all__ = ["KERNELS", "has_rule"]

# Until a device is opened.
backend.activate(CPU)
