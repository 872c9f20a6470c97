"""`__array_function__`: where NumPy's own functions go when one of their arguments lives on the server."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from gradwire.frontends.numpy import lib, matrices
from gradwire.frontends.numpy.core import classes, options
from gradwire.frontends.numpy.core.primitives import cast, lifted, type_of
from gradwire.frontends.numpy.sparse import arithmetic, members
from gradwire.frontends.numpy.standard import (
    creation,
    elementwise,
    fft,
    manipulation,
    namespace,
    norms,
    searching,
    subscripts,
)
from gradwire.frontends.numpy.windows import sliding
from gradwire.graph.symbolic import NotLocal, Symbolic

# The standard's functions serve NumPy too, unless `lib` has one of the same name. Keys are names within `numpy`.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **namespace.FUNCTIONS,
    **{f"fft.{name}": getattr(fft, name) for name in (*namespace.FFT_FUNCTIONS, "fft2", "ifft2", "rfft2", "irfft2")},
    **{f"linalg.{name}": function for name, function in namespace.LINALG_FUNCTIONS.items()},
    "argwhere": searching.argwhere,
    "around": elementwise.round,
    "broadcast_arrays": lambda *arrays: tuple(manipulation.broadcast_arrays(*arrays)),
    "concatenate": manipulation.concat,
    "eye": lambda n, M=None, **options: creation.eye(n, M, **options),
    "ix_": subscripts.ix_,
    "lib.stride_tricks.sliding_window_view": sliding.sliding_window_view,
    "linalg.norm": norms.norm,
    "meshgrid": lambda *arrays, **options: tuple(creation.meshgrid(*arrays, **options)),
    "transpose": manipulation.permute_dims,
}
# These refuse an `out` of a lower kind of type, where the others convert to it.
_WRITE_SAME_KIND = frozenset(
    ("clip", "concatenate", "dot", "einsum", "linalg.multi_dot", "outer", "round", "around", "stack")
)
# These add up in the type of `out`, if that is the wider.
_ACCUMULATING = frozenset("cumprod cumsum mean nancumprod nancumsum nanmean nanprod nansum prod sum".split())  # noqa: SIM905
# NumPy's functions that call the method of this name on a SciPy matrix.
_CALLING_METHODS: dict[Any, str] = {
    **{getattr(np, name): name for name in ("max", "min", "argmax", "argmin", "nonzero", "reshape", "sum", "mean")},
    np.amax: "max",
    np.amin: "min",
}


def call(label: str, name: str, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Runs ours in place of NumPy's `function`. `label` is what errors call it."""
    listed, named = options.normalised(function, args, kwargs)
    arrays = [*listed, *(listed[0] if listed and isinstance(listed[0], list | tuple) else ())]
    if any(map(classes.is_dense_matrix, arrays)):
        return matrices.call(label, name, partial(_run, label, name), listed, named)
    result = _run(label, name, listed, named)
    return arithmetic.reduced(listed[0], result, named.get("axis")) if name in ("sum", "mean") else result


def _run(label: str, name: str, listed: list[Any], named: dict[str, Any]) -> Any:
    if name in lib.COMPOSED:
        return lib.run_composed(label, name, listed, named)
    if "order" in named and name.endswith(("copy", "_like")):
        order = named.pop("order")
        return manipulation.in_order(_run(label, name, listed, named), order)
    if isinstance(out := named.get("out"), Symbolic):
        if name in _ACCUMULATING and "dtype" not in named and out._spec.dtype.is_inexact:
            terms = lifted(listed[0], out)[0]
            listed[0] = cast(terms, np.result_type(type_of(terms), type_of(out)))
        elif name == "clip":
            # As in a ufunc, `out` takes part in broadcasting.
            listed[0] = manipulation.broadcast_arrays(listed[0], out)[0]
    function = lib.load(name) if name in lib.MODULES else FUNCTIONS[name]
    return options.run(label, function, listed, named, "same_kind" if name in _WRITE_SAME_KIND else "unsafe")


def array_function(x: Symbolic, function: Any, args: Sequence[Any], keywords: Iterable[tuple[str, Any]]) -> Any:
    kwargs = dict(keywords)
    if x._kind.form and classes.is_scipy(x):
        if function in _CALLING_METHODS and args and args[0] is x:
            return getattr(x, _CALLING_METHODS[function])(*args[1:], **kwargs)
        if function is np.imag:
            return members.imag(x)
    if function is np.dot and len(args) == 2 and all(map(classes.is_scipy, args)) and not classes.is_matrix(args[0]):
        raise NotLocal(
            "numpy.dot multiplies two of SciPy's sparse arrays value by value at home; write a @ b, or a * b"
        )
    qualified = f"{function.__module__}.{function.__name__}"
    name = qualified.removeprefix("numpy.")
    if name not in FUNCTIONS and name not in lib.MODULES:
        raise options.refusal(qualified)
    if name in namespace.FACTORIES or name in lib.FACTORIES:
        kwargs["device"] = creation.device_of(x)
    return call(qualified, name, function, args, kwargs)
