"""Values that stand for tensors on the server: recording ops on them, views, gradients and recovery."""
