"""NumPy, SciPy and the array API standard."""
