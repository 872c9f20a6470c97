"""Each op's shape rule: what it accepts and what it gives, without touching data."""

from gradwire_protos.ops import elementwise, fft, products, reductions, shaping, structure
from gradwire_protos.ops.registry import OPS, Op

__all__ = ["OPS", "Op", "elementwise", "fft", "products", "reductions", "shaping", "structure"]
