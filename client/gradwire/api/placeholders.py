"""What a traced function sees in place of its tensors."""

from gradwire.graph.operators import InPlaceOperators


class Placeholder(InPlaceOperators):
    """Stands for a tensor within `fuse`, `vjp` or `value_and_grad`. It has a shape and a type, but no data."""
