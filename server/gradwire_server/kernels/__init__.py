"""The kernels. A sparse tensor is a pattern and dense values, so ordinary autograd differentiates them all."""

from gradwire_server.kernels import cg, elementwise, fft, nanmedian, products, reductions, shaping, structure
from gradwire_server.kernels.registry import KERNELS

__all__ = ["KERNELS", "cg", "elementwise", "fft", "nanmedian", "products", "reductions", "shaping", "structure"]
