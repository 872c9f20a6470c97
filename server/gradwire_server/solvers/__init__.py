"""Sparse systems, least squares and eigenvalues: set up on the host by kept libraries, and iterated on the device."""
