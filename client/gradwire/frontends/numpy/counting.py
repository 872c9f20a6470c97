"""NumPy's set routines and `bincount`. All but `isin` cost a round trip, for the length of the result."""

from gradwire.frontends.numpy.primitives import ArrayLike, apply, cast, flattened, lifted, make, promoted
from gradwire.frontends.numpy.standard import creation, elementwise, searching, sets, sorting, statistical
from gradwire.graph.symbolic import Symbolic
from gradwire.runtime import transfers
from gradwire.transforms import eager
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes


def isin(element: ArrayLike, test_elements: ArrayLike, assume_unique: bool = False, invert: bool = False) -> Symbolic:
    element, known = promoted(*lifted(element, test_elements))
    if not len(known := sorting.sort(flattened(known))):
        return creation.full_like(element, invert, bool)
    nearest = apply("index", known, elementwise.minimum(searching.searchsorted(known, element), len(known) - 1))
    return (elementwise.not_equal if invert else elementwise.equal)(element, nearest)


def setdiff1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> Symbolic:
    ar1, ar2 = lifted(ar1, ar2)
    ar1 = flattened(ar1) if assume_unique else sets.distinct(ar1, equal_nan=True).values
    return apply("index", ar1, *searching.nonzero(isin(ar1, ar2, invert=True)))


def bincount(x: ArrayLike, /, weights: ArrayLike = None, minlength: int = 0) -> Symbolic:
    x, *terms = lifted(x, *([] if weights is None else [weights]))
    if x._spec.dtype.is_inexact or any(each._spec.dtype.is_complex for each in terms):
        raise TypeError("bincount takes integers, and real weights")
    if x.ndim != 1 or minlength < 0 or any(each.shape != x.shape for each in terms):
        raise InvalidArgument("bincount takes a vector, weights of its length, and a minlength of 0 or more")
    x = cast(x, dtypes.INT64)
    least, most = (
        eager.computed(x, lambda x: transfers.get((statistical.min(x), statistical.max(x)))) if len(x) else (0, -1)
    )
    if least < 0:
        raise InvalidArgument(f"bincount takes no negative value, but one is {least}")
    values = cast(terms[0], dtypes.FLOAT64) if terms and len(x) else creation.ones_like(x)
    zeros = make(x._graph, "full", shape=(max(int(most) + 1, minlength),), dtype=values._spec.dtype)
    return apply("scatter_reduce", zeros, x, values, dim=0, reduce="sum")
