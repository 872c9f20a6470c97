"""Sparse tensors as a pattern plus dense values, and the matrices that multiply with them."""
