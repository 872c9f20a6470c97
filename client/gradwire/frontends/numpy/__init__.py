"""NumPy, SciPy's sparse classes and the array API standard, for values on the server.

`array.py` has the Array, and `methods.py` and `operators.py` its bases. NumPy's own functions and ufuncs arrive at
`functions.py` and `ufunc_methods.py`. The work is done in the folders, each of which imports only from later ones:

    lib/        NumPy's functions beyond the standard
    sparse/     SciPy's sparse classes
    standard/   the array API standard, and indexing
    ufuncs/     elementwise functions and their promotion
    windows/    sliding windows and correlation
    core/       recording ops, and reading arguments

"At home" means: had the same code run on local arrays.
"""
