"""SciPy's modules, with their signatures and results, for values on the server."""

from gradwire.scipy import sparse

__all__ = ["sparse"]
