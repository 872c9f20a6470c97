"""Where NumPy's own functions and ufuncs go when one of their arguments lives on the server."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from gradwire.frontends.numpy import namespace, products, reductions, routines, subscripts, ufuncs
from gradwire.frontends.numpy.recording import cast, find_recorder, lifted, reshaped
from gradwire.frontends.numpy.standard import (
    creation,
    elementwise,
    fft,
    linear_algebra,
    manipulation,
    searching,
    statistical,
    utility,
)
from gradwire.graph.symbolic import NotLocal, Symbolic

_OWN = {
    fft: "fft.fft2 fft.ifft2 fft.rfft2 fft.irfft2",
    products: "dot einsum inner outer vdot",
    reductions: """average cumprod cumsum median nanargmax nanargmin nancumprod nancumsum nanmax nanmean nanmedian
        nanmin nanpercentile nanprod nanquantile nanstd nansum nanvar percentile ptp quantile linalg.norm
        linalg.vector_norm""",
    routines: """allclose angle append array_equal atleast_1d atleast_2d clip column_stack copy diag diagonal
        flatnonzero hstack isclose iscomplexobj isrealobj nan_to_num ndim pad put_along_axis ravel shape size split
        swapaxes trace unique unravel_index vstack where""",
    searching: "argwhere",
}
# By their names within `numpy`.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **namespace.FUNCTIONS,
    **{f"fft.{name}": function for name, function in namespace.FFT_FUNCTIONS.items()},
    **{name: getattr(module, name.rpartition(".")[2]) for module, names in _OWN.items() for name in names.split()},
    "eye": lambda n, M=None, **options: creation.eye(n, M, **options),
    "amax": statistical.max,
    "amin": statistical.min,
    "around": elementwise.round,
    "concatenate": manipulation.concat,
    "transpose": manipulation.permute_dims,
    "broadcast_arrays": lambda *arrays: tuple(manipulation.broadcast_arrays(*arrays)),
    "meshgrid": lambda *arrays, **options: tuple(creation.meshgrid(*arrays, **options)),
}
# NumPy lets callers name arguments that the standard takes only by position, in this order.
_NAMED_POSITIONS = ("a", "b", "v", "indices", "repeats", "reps", "source", "destination")
_FOLDS: dict[tuple[str, str], Callable[..., Symbolic]] = {
    ("add", "reduce"): statistical.sum,
    ("multiply", "reduce"): statistical.prod,
    ("maximum", "reduce"): statistical.max,
    ("minimum", "reduce"): statistical.min,
    ("fmax", "reduce"): reductions.nanmax,
    ("fmin", "reduce"): reductions.nanmin,
    ("logical_and", "reduce"): utility.all,
    ("logical_or", "reduce"): utility.any,
    ("add", "accumulate"): reductions.cumsum,
    ("multiply", "accumulate"): reductions.cumprod,
}


def _refusal(name: str) -> NotLocal:
    return NotLocal(f"{name} does not run on the server; remote.get downloads its arguments")


def _target(out: Any, name: str) -> Symbolic | None:
    if out is not None and (not isinstance(out, Symbolic) or out._is_constant):
        raise NotLocal(
            f"{name} cannot write a value on the server into a local array, with out= or an operator such as +=; "
            "write a = a + b, or remote.put the local array first"
        )
    found: Symbolic | None = out
    return found


def run(name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """A call with NumPy's `out`, and with options that it has at their defaults."""
    options = {key: value for key, value in kwargs.items() if value is not np._NoValue}
    out = _target(options.pop("out", None), name)
    for key, default in (("dtype", None), ("where", True), ("subok", True), ("order", "C")):
        if type(options.get(key, ...)) is type(default) and options[key] == default:
            del options[key]
    try:
        result = function(*args, **options)
    except TypeError as error:
        # Without a frame of its own, it came from the call itself, which had an argument that the function lacks.
        if error.__traceback__ and error.__traceback__.tb_next is None:
            raise _refusal(f"{name} with these arguments ({error})") from None
        raise
    return result if out is None else ufuncs.write(out, result, "unsafe")


def array_function(x: Symbolic, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    qualified = f"{function.__module__}.{function.__name__}"
    name = qualified.removeprefix("numpy.")
    if name not in FUNCTIONS:
        raise _refusal(qualified)
    options = dict(kwargs)
    if name in namespace.FACTORIES:
        options["device"] = creation.device_of(x)
    elif FUNCTIONS[name] is namespace.FUNCTIONS.get(name):
        args = [*args, *[options.pop(key) for key in _NAMED_POSITIONS if key in options]]
    return run(qualified, FUNCTIONS[name], args, options)


def _call(ufunc: np.ufunc, *inputs: Any, dtype: Any = None) -> Symbolic:
    if dtype is None:
        return ufuncs.call(ufunc, *inputs)
    return cast(ufuncs.call(ufunc, *[cast(x, dtype) for x in lifted(*inputs)]), dtype)


def array_ufunc(ufunc: np.ufunc, method: str, inputs: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if method == "__call__" and not kwargs and ufuncs.is_known(ufunc):
        return ufuncs.call(ufunc, *inputs)
    name, options = ufunc.__name__, dict(kwargs)
    qualified = (
        name if getattr(np, name, None) is not ufunc else f"numpy.{name}" + f".{method}" * (method != "__call__")
    )
    out = _target(options.pop("out", (None,))[0], qualified)
    if qualified == "numpy.vecdot":
        return run(qualified, linear_algebra.vecdot, inputs, {**options, "out": out})
    if qualified == "numpy.divmod" and not kwargs:
        return ufuncs.call(np.floor_divide, *inputs), elementwise.remainder(*inputs)
    if not ufuncs.is_known(ufunc):
        raise _refusal(qualified)
    if (name, method) in _FOLDS:
        return run(qualified, _FOLDS[name, method], inputs, {"axis": 0, **options, "out": out})
    if qualified == "numpy.add.at":
        _target(inputs[0], qualified)
        return subscripts.write(*inputs, accumulate=True)
    if method == "outer":
        a, b = lifted(*inputs)
        inputs = (reshaped(a, a.shape + (1,) * b.ndim), b)
    elif method != "__call__":
        raise _refusal(qualified)
    casting, mask = options.pop("casting", "same_kind"), options.pop("where", True)
    if out is not None and not find_recorder(inputs):
        inputs = (lifted(inputs[0], out)[0], *inputs[1:])
    result = run(qualified, partial(_call, ufunc), inputs, options)
    if out is None:
        # Where the mask does not hold, NumPy leaves the result undefined.
        return result
    if mask is not True:
        ufuncs.write(changed := out._copy(), result, casting)
        result = searching.where(mask, changed, out)
    return ufuncs.write(out, result, casting)
