"""NumPy's functions that are composed from its basic ones, and written with its operators.

A module is imported when one of its functions is first called, so that `import gradwire` does not pay for them.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from importlib import import_module
from typing import Any

import numpy as np

from gradwire.frontends.numpy.core import options
from gradwire.frontends.numpy.core.primitives import find_graph, lift
from gradwire.graph.refs import Graph
from gradwire.graph.symbolic import Symbolic
from gradwire.local import numpy_library

_NAMES = {
    "applying": "apply_along_axis apply_over_axes fromfunction piecewise",
    "bin_edges": "histogram_bin_edges",
    "calculus": "ediff1d gradient trapezoid trapz unwrap",
    "choosing": "choose compress extract select",
    "covariance": "corrcoef cov",
    "editing": "delete insert resize trim_zeros",
    "factories": "array asanyarray ascontiguousarray diagflat identity tri",
    "histograms": "digitize histogram histogram2d histogramdd",
    "indices": "diag_indices_from ravel_multi_index tril_indices_from triu_indices_from",
    "interpolation": "interp",
    "joining": "array_split atleast_3d block dsplit dstack hsplit vsplit",
    "ordering": "argpartition lexsort partition sort_complex",
    "overlap": "may_share_memory shares_memory",
    "polynomials": "polyfit polyval vander",
    "predicates": "array_equiv iscomplex isneginf isposinf isreal real_if_close",
    "sets": "intersect1d setxor1d union1d",
    "special": "fix i0 sinc",
    "turning": "fliplr flipud rollaxis rot90",
    "vector_products": "cross kron",
    "writing": "copyto fill_diagonal place put putmask",
}
MODULES = {name: module for module, names in _NAMES.items() for name in names.split()}
# These reach us by `like=`, and need its device.
FACTORIES = frozenset(("array", "asanyarray", "ascontiguousarray", "fromfunction", "identity", "tri"))


def _values_among(arguments: Iterable[Any]) -> Iterator[Symbolic]:
    for x in arguments:
        if isinstance(x, list | tuple):
            yield from _values_among(x)
        elif isinstance(x, Symbolic):
            yield x


def _unpinned(graph: Graph, x: Any) -> Any:
    """A pin lacks NumPy's methods."""
    return lift(graph, x) if isinstance(x, Symbolic) and x._is_constant else x


def run(label: str, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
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
    function: Callable[..., Any] = getattr(import_module(f"{__name__}.{MODULES[name]}"), name)
    if MODULES[name] == "applying":
        # Keywords such as `out`, and the setting for floating-point errors, are meant for the caller's function.
        return function(*args, **kwargs)
    # A branch that `where` discards may overflow, which must not raise.
    with np.errstate(all="ignore"):
        return options.run(label, function, args, kwargs)
