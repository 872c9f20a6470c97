"""What SciPy's sparse classes do, made of the server's ops at a cost that follows the stored entries."""

from gradwire.frontends.numpy.sparse.indexing import diagonal, read
from gradwire.frontends.numpy.sparse.storage import count_entries

__all__ = ["count_entries", "diagonal", "read"]
