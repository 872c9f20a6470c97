"""JAX's arrays and tracers as operands. Nothing here is loaded unless the program has imported JAX."""
