"""Each op's shape rule: what it accepts and what it gives, without touching data."""

from gradwire_protos.rules import dense, elementwise, fft, products, reductions, structure
from gradwire_protos.rules.registry import OPS, Op

__all__ = ["OPS", "Op", "dense", "elementwise", "fft", "products", "reductions", "structure"]
