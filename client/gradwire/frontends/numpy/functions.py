"""Where NumPy's own functions go when one of their arguments lives on the server."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from gradwire.frontends.numpy import lib, matrices
from gradwire.frontends.numpy.core import classes, options
from gradwire.frontends.numpy.core.primitives import cast, lifted, type_of
from gradwire.frontends.numpy.sparse import arithmetic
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
from gradwire.graph.symbolic import Symbolic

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


class _Signature(NamedTuple):
    """The parameters of one of NumPy's functions."""

    required: tuple[str, ...] = ()
    # Those that follow the required ones, and can be given by position or by name.
    optional: tuple[str, ...] = ()
    defaults: Mapping[str, Any] = {}


@cache
def _signature_of(function: Any) -> _Signature:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        # Before NumPy 2.4, compiled functions have none.
        return _Signature()
    positional = [each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    required = tuple([each.name for each in positional if each.default is each.empty])
    rest = positional[len(required) :]
    optional = () if any(each.kind is each.POSITIONAL_ONLY for each in rest) else tuple([each.name for each in rest])
    return _Signature(required, optional, {each.name: each.default for each in parameters})


def _normalised(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """The required arguments by position, and by name the others that are not at their defaults.

    So our functions need not share NumPy's names for the former, nor its order of the latter.
    """
    required, optional, defaults = _signature_of(function)
    listed, named = list(args), dict(kwargs)
    if len(required) < len(listed) <= len(required) + len(optional):
        for key, value in zip(optional, listed[len(required) :], strict=False):
            if named.setdefault(key, value) is not value:
                raise TypeError(f"{function.__name__} got two values for {key}")
        del listed[len(required) :]
    while len(listed) < len(required) and required[len(listed)] in named:
        listed.append(named.pop(required[len(listed)]))
    return listed, {key: value for key, value in named.items() if not options.is_default(value, defaults.get(key, ...))}


def call(label: str, name: str, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Runs ours in place of NumPy's `function`. `label` is what errors call it."""
    listed, named = _normalised(function, args, kwargs)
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


def array_function(x: Symbolic, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    qualified = f"{function.__module__}.{function.__name__}"
    name = qualified.removeprefix("numpy.")
    if name not in FUNCTIONS and name not in lib.MODULES:
        raise options.refusal(qualified)
    if name in namespace.FACTORIES or name in lib.FACTORIES:
        kwargs = {**kwargs, "device": creation.device_of(x)}
    return call(qualified, name, function, args, kwargs)
