"""`scipy.sparse` for values on the server. A call that has none among its arguments gives SciPy's own result."""

from scipy.sparse import SparseEfficiencyWarning, SparseWarning

from gradwire.scipy.sparse import linalg
from gradwire.scipy.sparse.arguments import local_only
from gradwire.scipy.sparse.blocks import block_array, block_diag, bmat, hstack, vstack
from gradwire.scipy.sparse.constructors import (
    coo_array,
    coo_matrix,
    csc_array,
    csc_matrix,
    csr_array,
    csr_matrix,
    dia_array,
    dia_matrix,
    issparse,
    isspmatrix,
    isspmatrix_coo,
    isspmatrix_csc,
    isspmatrix_csr,
    lil_array,
    lil_matrix,
    sparray,
    spmatrix,
)
from gradwire.scipy.sparse.diagonals import diags, diags_array, spdiags
from gradwire.scipy.sparse.extraction import find, tril, triu
from gradwire.scipy.sparse.kronecker import kron, kronsum

# These take no array, so their results are local.
eye, eye_array, identity = map(local_only, ("eye", "eye_array", "identity"))
rand, random, random_array = map(local_only, ("rand", "random", "random_array"))
load_npz, save_npz = map(local_only, ("load_npz", "save_npz"))

__all__ = [
    "SparseEfficiencyWarning",
    "SparseWarning",
    "block_array",
    "block_diag",
    "bmat",
    "coo_array",
    "coo_matrix",
    "csc_array",
    "csc_matrix",
    "csr_array",
    "csr_matrix",
    "dia_array",
    "dia_matrix",
    "diags",
    "diags_array",
    "eye",
    "eye_array",
    "find",
    "hstack",
    "identity",
    "issparse",
    "isspmatrix",
    "isspmatrix_coo",
    "isspmatrix_csc",
    "isspmatrix_csr",
    "kron",
    "kronsum",
    "lil_array",
    "lil_matrix",
    "linalg",
    "load_npz",
    "rand",
    "random",
    "random_array",
    "save_npz",
    "sparray",
    "spdiags",
    "spmatrix",
    "tril",
    "triu",
    "vstack",
]
