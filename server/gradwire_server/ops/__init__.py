"""The kernels. A sparse tensor is a pattern and dense values, so ordinary autograd differentiates them all."""

from gradwire_server.ops import cg, dense, elementwise, fft, nanmedian, products, reductions, structure
from gradwire_server.ops.registry import KERNELS

__all__ = ["KERNELS", "cg", "dense", "elementwise", "fft", "nanmedian", "products", "reductions", "structure"]
