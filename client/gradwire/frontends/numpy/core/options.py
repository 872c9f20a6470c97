"""The arguments of a call from NumPy: their order, `out`, options left at their defaults, and the refusal of others."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gradwire.frontends.numpy.core.primitives import numpy_type
from gradwire.graph.symbolic import NotLocal, Symbolic
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes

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


def normalised(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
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
    return listed, {key: value for key, value in named.items() if not is_default(value, defaults.get(key, ...))}


def checked_mask(mask: Symbolic) -> Symbolic:
    if mask._spec.dtype is not dtypes.BOOL:
        raise TypeError(f"where is {mask._spec}; expected bools")
    return mask
