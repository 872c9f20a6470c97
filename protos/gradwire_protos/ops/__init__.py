"""One record for each op, and one file for each family. Importing this fills the table."""

import importlib
import pkgutil

from gradwire_protos.ir.op import Op
from gradwire_protos.ops.registry import OPS

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")

__all__ = ["OPS", "Op"]
