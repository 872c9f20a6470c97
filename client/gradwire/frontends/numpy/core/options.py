"""What NumPy's functions and ufuncs share: `out`, options left at their defaults, and the refusal of all others."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from gradwire.frontends.numpy.core.primitives import numpy_type
from gradwire.graph.symbolic import NotLocal, Symbolic
from gradwire_protos.errors import InvalidArgument

_DEFAULTS = {"dtype": None, "where": True, "subok": True, "order": "C"}


def refusal(name: str) -> NotLocal:
    return NotLocal(f"{name} does not run on the server; remote.get downloads its arguments")


def is_default(value: Any, default: Any) -> bool:
    return value is default or value is np._NoValue or (type(value) is str and value == default)


def target(out: Any, name: str) -> Symbolic | None:
    if out is not None and (not isinstance(out, Symbolic) or out._is_constant):
        raise NotLocal(
            f"{name} cannot write a value on the server into a local array, with out= or an operator such as +=; "
            "write a = a + b, or remote.put the local array first"
        )
    found: Symbolic | None = out
    return found


def run(
    name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], casting: str = "unsafe"
) -> Any:
    """Calls one of our functions for NumPy's. `casting` is its rule for writing to `out`."""
    options = {key: value for key, value in kwargs.items() if not is_default(value, _DEFAULTS.get(key, np._NoValue))}
    out = target(options.pop("out", None), name)
    try:
        result = function(*args, **options)
    except TypeError as error:
        # Without a frame of its own, it came from the call itself, which had an argument that the function lacks.
        if error.__traceback__ and error.__traceback__.tb_next is None:
            raise refusal(f"{name} with these arguments ({error})") from None
        raise
    if out is None:
        return result
    if out.shape != result.shape:
        raise InvalidArgument(f"{name}: out has shape {out.shape}; expected the result's, {result.shape}")
    return write_out(out, result, casting)


def write_out(out: Symbolic, result: Symbolic, casting: Any = "same_kind") -> Symbolic:
    """Puts a result where `out=` or an in-place operator wants it."""
    own, found = out._spec, result._spec
    if found.dtype is not own.dtype and not np.can_cast(numpy_type(found.dtype), numpy_type(own.dtype), casting):
        raise TypeError(f"a result of {found.dtype} cannot be written to an array of {own.dtype}; astype converts it")
    out._assign(result)
    return out
