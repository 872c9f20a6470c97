"""Kernels in plain torch, which run on any device. The hand-written ones are compared with these."""
