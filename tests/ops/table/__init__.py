"""One row for each op: samples, refusals, and a dense reference that shares no code with the product.

Each family lists its `ROWS` in a file of its own here.
"""

import importlib
import pkgutil

from tests.ops.table.row import Sample, widened

_FAMILIES = [importlib.import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__)]
ROWS = [row for family in _FAMILIES for row in getattr(family, "ROWS", ())]
TABLE = {row.name: row for row in ROWS}

__all__ = ["ROWS", "TABLE", "Sample", "widened"]
