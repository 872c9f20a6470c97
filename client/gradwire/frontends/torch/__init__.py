"""torch: its tensors as operands, the autograd Function, and the device."""
