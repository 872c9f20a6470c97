"""xarray's objects around Arrays. It is imported once a program passes one to `put` or `get`."""

from gradwire.frontends.xarray import detours
from gradwire.frontends.xarray.moving import held_by, map_tensors, put

detours.install()

__all__ = ["held_by", "map_tensors", "put"]
