"""Finds the handler of each ATen op that torch sends to the device. Nothing here computes locally.

In order of preference: our lowering; torch's composite kernel, if it also defines the gradient; a view or a write
that is derived from the op's schema; torch's decomposition; any other composite kernel. Anything else is refused.
"""

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any, NoReturn

from torch.autograd.graph import increment_version

from gradwire.frontends.torch.device import aliasing, names, patches, private, repeating
from gradwire.frontends.torch.device.aliasing import Handler
from gradwire.frontends.torch.device.lowerings import AUTOGRAD_KERNELS, BACKEND_KERNELS, LOWERINGS
from gradwire.frontends.torch.device.lowerings.table import overload
from gradwire.frontends.torch.device.private import Op
from gradwire.frontends.torch.device.tensor import DeviceTensor


class Unsupported(NotImplementedError):
    """An op that we have no lowering for."""


class _Decomposing(threading.local):
    """The ops whose decompositions are running, outermost first."""

    def __init__(self) -> None:
        self.ops: list[Op] = []


_decomposing = _Decomposing()


def refuse(op: object, *args: Any, **kwargs: Any) -> NoReturn:
    outer = _decomposing.ops[0] if _decomposing.ops else op
    what = str(op) if outer is op else f"{outer}, which needs {op},"
    is_custom = getattr(op, "namespace", "aten") not in ("aten", "prims")
    why = ", since a server runs no custom op or CUDA extension" if is_custom else ""
    raise Unsupported(
        f"{what} is not supported on the gradwire device{why}; move its operands with .cpu() to run it here"
    )


def _decomposed(op: Op, function: Callable[..., Any], *, may_recurse: bool) -> Handler:
    """Runs torch's definition of an op by other ops.

    Some composite kernels call each other in a circle, and count on a device to implement one of them. Without
    `may_recurse`, an op that comes back to itself is therefore refused.
    """

    def decomposed(*args: Any, **kwargs: Any) -> Any:
        if not may_recurse and op in _decomposing.ops:
            refuse(_decomposing.ops[0])
        _decomposing.ops.append(op)
        try:
            result = function(*args, **kwargs)
        finally:
            _decomposing.ops.pop()
        if result is NotImplemented:
            refuse(op)
        return result.clone() if gives_new and any(result is each for each in args) else result

    # A decomposition may return its operand where the op promises a new tensor.
    gives_new = not private.is_implicit_composite(op) and not any(
        each.alias_info for each in private.schema_of(op).returns
    )
    return decomposed


@cache
def handler_of(op: Op) -> Handler:
    handler = _unlocked_handler_of(op)
    # `copy_` reads nothing of its target, and may wait for the lock of another client.
    is_write = private.schema_of(op).is_mutable and private.name_of(op) != "copy_"
    return aliasing.under_lock(op, handler) if is_write else handler


def _unlocked_handler_of(op: Op) -> Handler:
    if op in LOWERINGS:
        return LOWERINGS[op]
    if not private.is_dispatched(op):
        return partial(refuse, op)
    composite = private.composite_kernel(op)
    if composite and private.is_implicit_composite(op):
        return _decomposed(op, composite, may_recurse=True)
    is_aten = op.namespace == "aten"
    if is_aten and op.is_view:
        return aliasing.viewing(op)
    if is_aten and private.schema_of(op).is_mutable and (functional := aliasing.functional_variant(op)):
        if any(each.is_out for each in private.schema_of(op).arguments):
            return aliasing.writing_out(op, functional, handler_of(functional))
        compute = handler_of(functional)
        return aliasing.viewing_in_place(compute) if functional.is_view else aliasing.writing_in_place(op, compute)
    if op in private.DECOMPOSITIONS:
        return _decomposed(op, private.DECOMPOSITIONS[op], may_recurse=True)
    return _decomposed(op, composite, may_recurse=False) if composite else partial(refuse, op)


# The lowerings of these hand their number on as it is, so one recipe serves for every learning rate.
_PASSING_NUMBERS = tuple(f"_foreach_{name}" for name in ("add", "mul", "div", "lerp"))
# torch's composite kernels for these compare devices before any op reaches us, so their errors need renaming apart.
_NAMING_DEVICES = ("inner", "linalg_multi_dot", "take_along_dim", "tensor_split.tensor_indices_or_sections")
_NO_KEYWORDS: Mapping[str, Any] = {}
# For each op: its handler, the positions of the lists that it writes, and the cache through which it is called.
# The key is the op's id, because hashing an op runs Python code. `handler_of` keeps the ops alive.
_entries: dict[int, tuple[Handler, list[int], Callable[..., Any]]] = {}


def _entry_of(op: Op) -> tuple[Handler, list[int], Callable[..., Any]]:
    call = repeating.call_with_number if private.name_of(op).startswith(_PASSING_NUMBERS) else repeating.call
    return _entries.setdefault(id(op), (handler_of(op), aliasing.written_lists(op), call))


@private.never_compiled
def _dispatch(kind: type, op: Op, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None) -> Any:
    if len(types) > 1 and not all(issubclass(each, DeviceTensor) for each in types):
        # Another subclass wraps device tensors. It unwraps them and dispatches again.
        return NotImplemented
    handler, written_lists, call = _entries.get(id(op)) or _entry_of(op)
    try:
        result = call(handler, args, kwargs or _NO_KEYWORDS)
    except Exception as error:
        names.rename_in(error)
        raise
    for position in written_lists:
        increment_version(args[position])
    return result


@private.never_compiled
def _kernel(op: Op, /, *args: Any, **kwargs: Any) -> Any:
    """Runs a lowering as a kernel of torch's dispatcher. It is never cached, since autograd may record its ops."""
    handler = (_entries.get(id(op)) or _entry_of(op))[0]
    if not private.is_autocast_on():
        return names.renaming(handler, *args, **kwargs)
    with private.without_autocast():
        return names.renaming(handler, *args, **kwargs)


def install() -> None:
    DeviceTensor.__torch_dispatch__ = classmethod(_dispatch)  # type: ignore[assignment]
    for op in BACKEND_KERNELS:
        private.register_kernel(op, partial(_kernel, op), private.FOR_DENSE)
    for op in AUTOGRAD_KERNELS:
        private.register_kernel(op, partial(_kernel, op), private.ABOVE_AUTOGRAD)
    for op in map(overload, _NAMING_DEVICES):
        private.register_kernel(op, partial(names.renaming, private.composite_kernel(op)), private.ABOVE_AUTOGRAD)
    private.register_fallback(refuse)
    patches.register_device_module()
    patches.register_for_optimizers(DeviceTensor)
