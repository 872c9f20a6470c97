"""The caller's own tensors: taken apart into operands, and put together again from results."""
