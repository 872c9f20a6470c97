"""Catches torch's calls on sparse tensors, and finds their handlers."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from torch import Tensor

from gradwire.frontends.torch.device import autocast, private
from gradwire.frontends.torch.device.dispatch import refuse
from gradwire.frontends.torch.device.lowerings.table import overload
from gradwire.frontends.torch.device.private import Op
from gradwire.frontends.torch.device.sparse import in_place
from gradwire.frontends.torch.device.sparse.conversions import empty, to_copy, without_entries
from gradwire.frontends.torch.device.sparse.handlers import ABOVE_AUTOGRAD, BELOW_AUTOGRAD
from gradwire.frontends.torch.device.tensor import SparseTensor

# torch's functions accept these keywords too.
_NUMPY_NAMES = {"axis": "dim", "keepdims": "keepdim"}


@private.never_compiled
def _function(kind: type, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
    if not all(issubclass(each, Tensor) for each in types):
        return NotImplemented
    kwargs = kwargs or {}
    name = getattr(function, "__name__", "")
    # A property arrives as the `__get__` of its descriptor.
    handler = ABOVE_AUTOGRAD.get(getattr(function.__self__, "__name__", "") if name == "__get__" else name)
    if name in in_place.FUNCTIONS:
        handler = partial(in_place.apply_function, name)
    with private.without_torch_function():
        # torch.func wraps the dense operands, which only torch's own dispatch can unwrap.
        if handler is None or kwargs.get("out") is not None or private.is_transformed():
            return function(*args, **kwargs)
        kwargs = {_NUMPY_NAMES.get(key, key): value for key, value in kwargs.items() if key != "out"}
        return (
            autocast.call_sparse(name, handler, args, kwargs) if private.is_autocast_on() else handler(*args, **kwargs)
        )


@private.never_compiled
def _dispatch(kind: type, op: Op, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None) -> Any:
    name, schema = private.name_of(op), private.schema_of(op)
    handler = BELOW_AUTOGRAD.get(name) or ABOVE_AUTOGRAD.get(name)
    if (
        handler is None
        and name.endswith("_")
        and (functional := BELOW_AUTOGRAD.get(name[:-1]) or ABOVE_AUTOGRAD.get(name[:-1]))
    ):
        handler = in_place.writing(op, name, functional)
    if handler is None and private.is_implicit_composite(op):
        handler = private.composite_kernel(op)
    if handler is None or any(each.is_out for each in schema.arguments):
        refuse(f"{op}, for a sparse tensor,")
    with private.without_torch_function():
        return handler(*args, **(kwargs or {}))


def install() -> None:
    SparseTensor.__torch_function__ = classmethod(_function)
    SparseTensor.__torch_dispatch__ = classmethod(_dispatch)  # type: ignore[assignment]
    kernels: dict[str, Any] = {
        "_to_copy": to_copy,
        "empty.memory_format": empty,
        "_sparse_coo_tensor_with_dims": without_entries,
    }
    for name, kernel in kernels.items():
        private.register_kernel(overload(name), kernel, private.FOR_SPARSE)
