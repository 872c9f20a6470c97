"""Functions as programs: tracing, gradients, and where each op goes."""
