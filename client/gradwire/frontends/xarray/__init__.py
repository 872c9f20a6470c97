"""xarray's objects around Arrays. It is imported once `put` or `get` meets one, or xarray meets an Array."""

from gradwire.frontends.xarray import indexing, patches
from gradwire.frontends.xarray.moving import held_by, map_tensors, put

indexing.install()
patches.install()

__all__ = ["held_by", "map_tensors", "put"]
