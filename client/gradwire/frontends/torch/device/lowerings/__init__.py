"""ATen's ops in terms of ours, one file for each family. Importing this fills the table.

A lowering has its op's own parameters and defaults, so an argument that it does not know is an error. It returns
new tensors, never its operands. Ops in place, `out=` variants and views need none: aliasing.py derives them.
"""

import importlib
import pkgutil

from gradwire.frontends.torch.device.lowerings.table import AUTOGRAD_KERNELS, BACKEND_KERNELS, LOWERINGS

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")

__all__ = ["AUTOGRAD_KERNELS", "BACKEND_KERNELS", "LOWERINGS"]
