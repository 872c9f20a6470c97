"""The kernels that only the CPU runs."""
