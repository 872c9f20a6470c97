"""Fourier, cosine and sine transforms, and the running median."""
