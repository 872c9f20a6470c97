"""The warning for a large Array that another library downloads by itself, to compute at home."""

import math
import warnings
from collections import Counter
from collections.abc import Hashable, Iterator
from importlib import import_module
from itertools import islice
from types import FrameType
from typing import Any

from gradwire.frontends.numpy import library_calls
from gradwire.graph.symbolic import Symbolic
from gradwire.runtime.runtime import Runtime
from gradwire_protos.ir.spec import Spec

_LARGE_BYTES = 1 << 20
# A library may look at the first values of an Array, to learn their type, and then leave it on the server.
_PEEKED_VALUES = 100
# In whichever library, a function with one of these names is called in order to get local data, or to store it.
_EXPLICIT_DOWNLOADS = frozenset(
    """array as_numpy as_tensor asanyarray asarray asarray_chkfinite ascontiguousarray asfortranarray asmatrix dump
    from_dlpack imsave require save savemat savetxt savez savez_compressed tensor to_dataframe to_netcdf to_numpy
    to_pandas to_series to_zarr values""".split()  # noqa: SIM905
)

# For each line, the bytes of large Arrays that libraries have downloaded there, up to its warning.
_downloaded: Counter[Hashable] = Counter()


class DownloadWarning(UserWarning):
    """Another library has downloaded an Array of 1 MiB or more, and so computes on the client."""

    __module__ = "gradwire"


def _bytes_of(spec: Spec) -> int:
    return math.prod(spec.shape) * spec.dtype.itemsize


def _is_large(x: Any) -> bool:
    """A small view of a large Array is large too."""
    return issubclass(type(x), Symbolic) and max(_bytes_of(x._spec), _bytes_of(x._cell.ref.value.spec)) >= _LARGE_BYTES


def _line_of(frame: FrameType) -> Hashable:
    code = frame.f_code
    # The inputs at a prompt share one made-up file name.
    return code if code.co_filename.startswith("<") else code.co_filename, frame.f_lineno


def _counterpart_of(name: str) -> str | None:
    module, _, function = name.rpartition(".")
    if module == "scipy.fft":
        is_offered = hasattr(import_module("gradwire.api.ops.fft").FftOps, function)
        return f"remote.fft.{function} (or scipy.fft.set_backend(remote.fft))" if is_offered else None
    if not module.startswith("scipy."):
        return None
    try:
        counterpart = getattr(import_module(f"gradwire.{module}"), function, None)
    except ImportError:
        return None
    # Our modules also pass on some of SciPy's own functions.
    return f"gradwire.{name}" if str(getattr(counterpart, "__module__", "")).startswith("gradwire.") else None


def hint_at_counterpart() -> str:
    """The end of an error's message, for an Array that a library cannot download."""
    call = library_calls.current()
    counterpart = call and _counterpart_of(call.public_name() or "")
    return f"; {counterpart} runs on the server" if counterpart else ""


def warn_if_unasked(x: Symbolic) -> None:
    """Call it before the download, so that a filter which turns the warning into an error prevents that."""
    call = library_calls.current() if isinstance(x._graph, Runtime) else None
    if call is None or _downloaded[line := _line_of(call.line)] >= _LARGE_BYTES:
        return
    # A library may cut a large Array up, and download what it has computed from each part.
    if not (_is_large(x) or any(map(_is_large, call.variables()))):
        return
    name = call.public_name()
    if name is None or name.rpartition(".")[2] in _EXPLICIT_DOWNLOADS:
        return
    size = _bytes_of(x._spec)
    if _downloaded[line] + size >= _LARGE_BYTES:
        what = f"an Array of {size / 2**20:,.1f} MiB" if size >= _LARGE_BYTES else "a large Array in parts"
        counterpart = _counterpart_of(name)
        advice = f"{counterpart} runs on the server" if counterpart else "if that is meant, pass it remote.get(x)"
        frame, message = call.line, f"{name} downloads {what}, and runs on the client; {advice}"
        module = frame.f_globals.get("__name__", "?")
        warnings.warn_explicit(message, DownloadWarning, frame.f_code.co_filename, frame.f_lineno, module)
    _downloaded[line] += size


def watched(x: Symbolic, values: Iterator[Any]) -> Iterator[Any]:
    """Iterates over a vector, and warns early if a library reads a large one value by value."""
    yield from islice(values, _PEEKED_VALUES)
    if _bytes_of(x._spec) >= _LARGE_BYTES:
        warn_if_unasked(x)
    yield from values
