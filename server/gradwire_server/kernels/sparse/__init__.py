"""Ops that take or make sparse tensors: conversions, products and solvers."""
