"""`torch.linalg`. As in torch, the matrices that LAPACK would make are column-major."""

from gradwire.frontends.torch.device.lowerings.linalg import decompositions, solves

__all__ = ["decompositions", "solves"]
