"""SciPy's modules, with their signatures and results, for values on the server."""
