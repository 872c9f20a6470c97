"""NumPy's functions beyond the array API standard.

A module is imported when one of its functions is first called, so that `import gradwire` does not pay for them.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from gradwire.frontends.numpy.core import options
from gradwire.frontends.numpy.core.primitives import find_graph, lift
from gradwire.graph.refs import Graph
from gradwire.graph.symbolic import Symbolic
from gradwire.local import numpy_library

# These record ops, and so take whatever those do: also sparse values, and placeholders for torch's tensors.
_FROM_OPS = {
    "choosing": "where",
    "convolution": "convolve correlate",
    "diagonals": "diag diagonal trace",
    "editing": "append",
    "elementwise": "angle clip nan_to_num",
    "histograms": "bincount",
    "indices": "flatnonzero unravel_index",
    "joining": "atleast_1d atleast_2d column_stack hstack split vstack",
    "linalg": """linalg.cond linalg.eig linalg.eigvals linalg.lstsq linalg.multi_dot linalg.pinv linalg.tensorinv
        linalg.tensorsolve""",
    "nan_reductions": "nanargmax nanargmin nancumprod nancumsum nanmax nanmean nanmin nanprod nanstd nansum nanvar",
    "padding": "pad",
    "predicates": "allclose array_equal isclose iscomplexobj isrealobj",
    "products": "dot einsum inner outer vdot",
    "quantiles": "median nanmedian nanpercentile nanquantile percentile quantile",
    "reductions": "all amax amin any average cumprod cumsum max mean min prod ptp sum",
    "sets": "isin setdiff1d unique",
    "shapes": "copy ndim ravel shape size swapaxes",
    "writing": "put_along_axis",
}
# These are composed from NumPy's own functions and operators, and so take only dense NumPy arrays.
_FROM_NUMPY = {
    "applying": "apply_along_axis apply_over_axes fromfunction piecewise",
    "bin_edges": "histogram_bin_edges",
    "calculus": "ediff1d gradient trapezoid trapz unwrap",
    "choosing": "choose compress extract select",
    "covariance": "corrcoef cov",
    "diagonals": "diagflat",
    "editing": "delete insert resize trim_zeros",
    "elementwise": "fix i0 sinc",
    "factories": "array asanyarray ascontiguousarray identity tri",
    "histograms": "digitize histogram histogram2d histogramdd",
    "indices": "diag_indices_from ravel_multi_index tril_indices_from triu_indices_from",
    "interpolation": "interp",
    "joining": "array_split atleast_3d block dsplit dstack hsplit vsplit",
    "ordering": "argpartition lexsort partition sort_complex",
    "overlap": "may_share_memory shares_memory",
    "polynomials": "polyfit polyval vander",
    "predicates": "array_equiv iscomplex isneginf isposinf isreal real_if_close",
    "products": "cross kron",
    "sets": "intersect1d setxor1d union1d",
    "shapes": "fliplr flipud rollaxis rot90",
    "writing": "copyto fill_diagonal place put putmask",
}
MODULES = {name: module for module, names in (*_FROM_OPS.items(), *_FROM_NUMPY.items()) for name in names.split()}
COMPOSED = frozenset(" ".join(_FROM_NUMPY.values()).split())
# These reach us by `like=`, and need its device.
FACTORIES = frozenset(("array", "asanyarray", "ascontiguousarray", "fromfunction", "identity", "tri"))


@cache
def load(name: str) -> Callable[..., Any]:
    return getattr(import_module(f"{__name__}.{MODULES[name]}"), name.rpartition(".")[2])


def _values_among(arguments: Iterable[Any]) -> Iterator[Symbolic]:
    for x in arguments:
        if isinstance(x, list | tuple):
            yield from _values_among(x)
        elif isinstance(x, Symbolic):
            yield x


def _unpinned(graph: Graph, x: Any) -> Any:
    """A pin becomes an Array, since it lacks NumPy's methods."""
    return lift(graph, x) if isinstance(x, Symbolic) and x._is_constant else x


def run_composed(label: str, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """`label` is what errors call the function."""
    for x in _values_among([*args, *kwargs.values()]):
        if x._spec.is_sparse:
            raise options.refusal(f"{label} of a sparse array, whose toarray() is dense,")
        if x._kind.home.library is not numpy_library.LIBRARY:
            raise options.refusal(f"{label} of another library's tensor")
    if graph := find_graph([*args, *kwargs.values()]):
        args = [_unpinned(graph, x) for x in args]
        kwargs = {key: x if key == "out" else _unpinned(graph, x) for key, x in kwargs.items()}
        # If only `out` is on the server, nothing else would bring the function's work there.
        if not find_graph(args) and find_graph([kwargs.get("out")]):
            args = [lift(graph, args[0]), *args[1:]]
    if MODULES[name] == "applying":
        # Keywords such as `out`, and the setting for floating-point errors, are meant for the caller's function.
        return load(name)(*args, **kwargs)
    # A branch that `where` discards may overflow, which must not raise.
    with np.errstate(all="ignore"):
        return options.run(label, load(name), args, kwargs)
