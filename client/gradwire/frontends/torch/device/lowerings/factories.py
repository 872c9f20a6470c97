"""New tensors, copies, and moves to and from the device."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gradwire.frontends.torch.device import overlap, transfer
from gradwire.frontends.torch.device.geometry import strides_like
from gradwire.frontends.torch.device.lowerings.table import (
    BACKEND_KERNELS,
    Ints,
    TensorOrNumber,
    cast,
    decomposition,
    element,
    lowers,
    overload,
)
from gradwire.frontends.torch.device.recording import make, run
from gradwire.frontends.torch.device.tensor import DeviceTensor, with_strides
from gradwire.frontends.torch.torch_dense import dtype_of
from gradwire_protos.ir.dtypes import Number


def check_options(layout: torch.layout | None = None, pin_memory: bool | None = None) -> None:
    if layout not in (None, torch.strided) or pin_memory:
        raise NotImplementedError("this op makes only dense, unpinned tensors on the gradwire device")


def constant(device: torch.device, shape: Ints, value: Number, dtype: torch.dtype | None) -> Tensor:
    dtype = dtype or torch.get_default_dtype()
    if value == 1 or (value == 0 and repr(value)[0] != "-"):
        return make(device, "full", shape=tuple(shape), value=bool(value), dtype=dtype_of(dtype))
    # Any other value may change from step to step. As an operand, it does so without changing the program.
    return make(device, "fill", element(value, dtype), shape=tuple(shape), dtype=dtype_of(dtype))


def _filled(value: Number) -> Callable[..., Tensor]:
    def filled(
        shape: Ints, *, device: torch.device, dtype: Any = None, memory_format: Any = None, **options: Any
    ) -> Tensor:
        check_options(**options)
        made = constant(device, shape, value, dtype)
        return made if memory_format is None else with_strides(made, strides_like(made, memory_format))

    return filled


lowers("zeros", "empty.memory_format", "_efficientzerotensor", as_kernel=True)(_filled(0))
lowers("ones", as_kernel=True)(_filled(1))


@lowers("empty_strided", as_kernel=True)
def empty_strided(shape: Ints, strides: Ints, **options: Any) -> Tensor:
    reach = 1 + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
    count = 0 if 0 in shape else reach
    if count == math.prod(shape) and 0 not in strides:
        return with_strides(_filled(0)(shape, **options), tuple(strides))
    return _filled(0)((count,), **options).as_strided(shape, strides)


@lowers("full", as_kernel=True)
def full(shape: Ints, value: Number, *, dtype: Any = None, **options: Any) -> Tensor:
    return _filled(value)(shape, dtype=dtype or torch.tensor(value, device="cpu").dtype, **options)


@lowers("scalar_tensor", as_kernel=True)
def scalar_tensor(value: Number, **options: Any) -> Tensor:
    return _filled(value)((), **options)


# Our lowerings of torch's factories. Calling them directly spares a second pass through torch's dispatcher.
_DIRECT: dict[str, Callable[..., Tensor]] = {
    "zeros": _filled(0),
    "ones": _filled(1),
    "full": full,
    "empty_strided": empty_strided,
}


def _new_like(factory: str, x: Tensor, *args: Any, dtype: Any = None, **options: Any) -> Tensor:
    """Calls one of torch's factories, which finds the device, with the type and device of `x` as defaults."""
    device = options.pop("device", None) or x.device
    return (_DIRECT[factory] if device == x.device else getattr(torch, factory))(
        *args, dtype=dtype or x.dtype, device=device, **options
    )


@lowers("full_like")
def full_like(x: Tensor, value: Number, *, memory_format: Any = None, **options: Any) -> Tensor:
    made = _new_like("full", x, x.shape, value, **options)
    if (strides := strides_like(x, memory_format)) is None:
        return made
    return with_strides(made, strides) if isinstance(made, DeviceTensor) else made.as_strided(x.shape, strides)


lowers("zeros_like", "empty_like")(lambda x, **options: full_like(x, 0, **options))
lowers("ones_like")(lambda x, **options: full_like(x, 1, **options))
lowers("new_zeros", "new_empty")(lambda x, shape, **options: _new_like("zeros", x, shape, **options))
lowers("new_ones")(lambda x, shape, **options: _new_like("ones", x, shape, **options))
lowers("new_full")(lambda x, shape, value, **options: _new_like("full", x, shape, value, **options))
lowers("new_empty_strided")(lambda x, *geometry, **options: _new_like("empty_strided", x, *geometry, **options))
lowers("zero")(lambda x: constant(x.device, x.shape, 0, x.dtype))


@lowers("fill.Scalar", "fill.Tensor")
def fill(x: Tensor, value: TensorOrNumber) -> Tensor:
    if not isinstance(value, Tensor):
        return constant(x.device, x.shape, value, x.dtype)
    if value.ndim:
        raise RuntimeError(f"fill_: value has shape {tuple(value.shape)}; expected no dims")
    return copy(x, value)


@lowers("fill_.Scalar", "fill_.Tensor")
def fill_in_place(x: Tensor, value: Any) -> Tensor:
    """Unlike any other write, this one is allowed on an expanded tensor."""
    if not isinstance(x, DeviceTensor):
        return x.fill_(transfer.download(value))
    unexpanded: Any = x
    if x._geometry and 0 in x.stride():
        unexpanded = x.as_strided(
            [n if step else min(n, 1) for n, step in zip(x.shape, x.stride(), strict=True)], x.stride()
        )
    unexpanded.assign(fill(unexpanded, value))
    return x


lowers("zero_")(lambda x: fill_in_place(x, 0))


@lowers("arange.start_step", "arange.start", as_kernel=True)
def arange(start: Any, end: Any, step: Any = 1, *, device: torch.device, dtype: Any = None, **options: Any) -> Tensor:
    check_options(**options)
    is_whole = all(isinstance(each, int) for each in (start, end, step))
    dtype = dtype or (torch.int64 if is_whole else torch.get_default_dtype())
    if not is_whole and not (dtype.is_floating_point or dtype.is_complex):
        # torch rounds the ends and the step in its own way for each integer type.
        return transfer.upload(torch.arange(start, end, step, dtype=dtype, device="cpu"), device)
    if not step or not math.isfinite(end - start) or (end - start) * step < 0:
        raise RuntimeError(f"arange: steps of {step} do not lead from {start} to {end}")
    count = len(range(start, end, step)) if is_whole else math.ceil((end - start) / step)
    values = cast(make(device, "arange", count=count), None if is_whole else torch.float64)
    return cast(values if (start, step) == (0, 1) else values * step + start, dtype)


@lowers("linspace", "linspace.Tensor_Tensor", "linspace.Tensor_Scalar", "linspace.Scalar_Tensor", as_kernel=True)
def linspace(start: Any, end: Any, count: int, *, dtype: Any = None, **options: Any) -> Tensor:
    decomposed = decomposition("linspace")
    options["device"] = options.get("device") or (start if isinstance(start, Tensor) else end).device
    if dtype and not (dtype.is_floating_point or dtype.is_complex):
        # As torch does: whole ends, and steps in double precision, so that the same values are rounded down.
        return cast(decomposed(int(start), int(end), count, dtype=torch.float64, **options), dtype)
    if count < 2 or isinstance(start + end, complex | Tensor) or (dtype and dtype.is_complex):
        return decomposed(start, end, count, dtype=dtype, **options)
    shares = run("div", arange(0, count, dtype=torch.float64, **options), count - 1)
    return cast(run("lerp", start, end, shares), dtype or torch.get_default_dtype())


lowers("arange", as_kernel=True)(lambda end, **options: arange(0, end, **options))


# torch's decompositions serve for these, unexpanded its dispatcher has been told that the device takes them.
BACKEND_KERNELS.extend(map(overload, ("tril_indices", "triu_indices")))


@lowers("clone")
def clone(x: DeviceTensor, *, memory_format: Any = None) -> Tensor:
    return with_strides(x, strides_like(x, memory_format))


@lowers("_to_copy", as_kernel=True)
def to_copy(
    x: Tensor,
    *,
    dtype: Any = None,
    layout: Any = None,
    device: Any = None,
    pin_memory: bool | None = None,
    non_blocking: bool = False,
    memory_format: Any = None,
) -> Tensor:
    """A move to the device never waits, and one from it always does, so `non_blocking` changes nothing."""
    if layout not in (None, x.layout):
        raise NotImplementedError(f"to(layout={layout}) is not supported on the gradwire device; use to_sparse")
    if device is not None and device != x.device:
        x = transfer.move(x, device)
        if not isinstance(x, DeviceTensor) or x.layout is not torch.strided:
            return x.to(dtype=dtype, memory_format=memory_format or torch.preserve_format)
    return with_strides(cast(x, dtype), strides_like(x, memory_format))


@lowers("copy")
def copy(x: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    source = cast(source if source.device == x.device else transfer.move(source, x.device), x.dtype)
    return with_strides(source, None) if source.shape == x.shape else run("expand", source, shape=tuple(x.shape))


@lowers("copy_")
def copy_into(x: Tensor, source: Any, non_blocking: bool = False) -> Tensor:
    if not isinstance(x, DeviceTensor):
        return x.copy_(transfer.download(source))
    overlap.check_apart(x, [source], may_coincide=True)
    x.assign(copy(x, source) if isinstance(source, Tensor) else fill(x, source))
    return x


lowers("_copy_from", as_kernel=True)(lambda source, x, non_blocking=False: copy_into(x, source))
# `torch.tensor` reads the elements of a list by way of the device's kernel alone.
lowers("_local_scalar_dense", as_kernel=True)(transfer.item)
lowers("lift_fresh")(lambda x: x)
lowers("is_pinned")(lambda x, device=None: False)
