"""Derives the handlers of ops that give views, write in place, or take `out=`.

torch works out a view's strides on a meta tensor. A write computes the op's functional variant and assigns the result.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from gradwire.frontends.torch.device import overlap, private
from gradwire.frontends.torch.device.geometry import Geometry, ViewPlan, strides_like
from gradwire.frontends.torch.device.lowerings.table import Ints, cast, lowers, overload
from gradwire.frontends.torch.device.private import Op
from gradwire.frontends.torch.device.tensor import DeviceTensor, check_unexpanded, planned_view, with_strides
from gradwire_protos.ir.spec import Spec

Handler = Callable[..., Any]
# A factory's `out=` variant takes these from the tensor that it fills.
_FACTORY_OPTIONS = ("dtype", "layout", "device", "pin_memory")
_OUTGROWN = (
    "resize_ has moved a tensor to a larger storage, which its earlier views do not share, so this write would not "
    "reach them all; resize a clone, or take the views afterwards"
)


def _view_of(x: DeviceTensor, plan: ViewPlan) -> DeviceTensor:
    made = planned_view(x._held._cell, plan)
    private.share_storage(made, x)
    return made


def viewing(op: Op) -> Handler:
    @lru_cache(1024)
    def plan(memory: Spec, source: Geometry | None, /, *args: Any, **kwargs: Any) -> ViewPlan | list[ViewPlan]:
        found = op((source or Geometry.whole(memory)).on_meta(memory.values_bytes), *args, **kwargs)
        if isinstance(found, Tensor):
            return ViewPlan.of(memory, Geometry.of(found))
        return [ViewPlan.of(memory, Geometry.of(each)) for each in found]

    def view(x: DeviceTensor, *args: Any, **kwargs: Any) -> Any:
        if torch.is_inference_mode_enabled() and not x.is_inference():
            # A view shares its base's version counter, which a tensor made in inference mode cannot do.
            with torch.inference_mode(False):
                return view(x, *args, **kwargs)
        if takes_lists:
            args = tuple([tuple(each) if type(each) is list else each for each in args])
        found = plan(x._memory_spec(), x._geometry, *args, **kwargs)
        if isinstance(found, list):
            return [_view_of(x, each) for each in found]
        return _view_of(x, found)

    takes_lists = any("List" in str(each.type) for each in private.schema_of(op).arguments)
    return view


# It is a view that autograd is not told of. Some of torch's functions write their `out=` through one.
lowers("_unsafe_view")(viewing(overload("view")))


def viewing_in_place(view: Handler) -> Handler:
    def change(x: DeviceTensor, *args: Any, **kwargs: Any) -> Tensor:
        x.become(view(x, *args, **kwargs))
        return x

    return change


@lowers("resize_")
def resize(x: DeviceTensor, shape: Ints, *, memory_format: Any = None) -> Tensor:
    if x.shape == tuple(shape) and memory_format is None:
        return x
    made = torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=memory_format)
    offset = int(x.storage_offset())
    room = x._memory_spec().values_bytes // x.element_size() - offset
    if made.numel() > room:
        made.as_strided((room,), (1,)).copy_(x.as_strided((room,), (1,), offset))
        if x._memory_spec().values_bytes:
            x._held._cell.may_alias(made._held._cell, _OUTGROWN)  # type: ignore[attr-defined]
        x.become(made)
    else:
        x.become(x.as_strided(shape, made.stride(), offset))
    return x


lowers("resize_as_")(lambda x, other, **options: resize(x, other.shape, **options))


@lowers("set_.source_Tensor")
def set_to(x: DeviceTensor, source: Tensor) -> Tensor:
    x.become(source)
    return x


def _as_type_of(target: Tensor, result: Tensor) -> Tensor:
    if not torch.can_cast(result.dtype, target.dtype):
        raise RuntimeError(f"a result of {result.dtype} cannot be written to a tensor of {target.dtype}")
    return cast(result, target.dtype)


def _write(target: Tensor, result: Tensor) -> None:
    if not isinstance(target, DeviceTensor):
        raise RuntimeError(f"a result on the server cannot be written to a tensor on {target.device}; use .cpu()")
    if isinstance(result, DeviceTensor) and result._held._spec == target._held._spec:
        return target.assign(result)
    result = _as_type_of(target, result)
    if result.shape != target.shape:
        raise RuntimeError(f"a result of shape {tuple(result.shape)} does not fit one of {tuple(target.shape)}")
    target.assign(result)


def _write_out(target: Tensor, result: Tensor) -> None:
    if not isinstance(target, DeviceTensor):
        _write(target, result)
    elif not target._memory_spec().values_bytes and target.device == result.device:
        # torch's factories fill an empty tensor. It has nothing to keep, so resizing it first would be wasted.
        target.become(with_strides(_as_type_of(target, result), strides_like(result)))
    else:
        if target.shape != result.shape and (strides := strides_like(result)):
            target.become(resize(target, result.shape).as_strided(result.shape, strides))
        _write(resize(target, result.shape), result)


def writing_in_place(op: Op, compute: Handler) -> Handler:
    is_gathering = private.name_of(op).removesuffix("_") in overlap.GATHERING
    is_checked = is_gathering or torch.Tag.pointwise in op.tags

    def write(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if is_checked:
            overlap.check_apart(x, args, may_coincide=not is_gathering)
        _write(x, compute(x, *args, **kwargs))
        return x

    return write


def writing_out(op: Op, variant: Op, compute: Handler) -> Handler:
    names = [each.name for each in private.schema_of(op).arguments if each.is_out]
    takes = {each.name for each in private.schema_of(variant).arguments if each.kwarg_only}
    name = private.name_of(op)
    is_gathering, is_pointwise = name in overlap.GATHERING, torch.Tag.pointwise in op.tags

    def write(*args: Any, **kwargs: Any) -> Any:
        targets = [kwargs.pop(name) for name in names]
        if is_gathering or is_pointwise:
            check_unexpanded(targets[0])
            # `scatter`, `index_add` and the like may write to their first operand.
            operands = args[1:] if name.startswith(("scatter", "index_a", "index_c", "index_r")) else args
            overlap.check_apart(targets[0], operands, may_coincide=is_pointwise)
        if "device" in takes:
            kwargs["device"] = targets[0].device
        if "dtype" in takes and kwargs.get("dtype") is None and not targets[0].is_complex():
            kwargs["dtype"] = targets[0].dtype
        results = compute(*args, **kwargs)
        for target, result in zip(targets, [results] if len(names) == 1 else results, strict=True):
            if name in overlap.EXACT and target.dtype is not result.dtype:
                raise RuntimeError(f"{name}: out is {target.dtype}; expected the result's {result.dtype}")
            if is_gathering and isinstance(target, DeviceTensor) and target.numel() not in (0, result.numel()):
                # After resizing, the target may overlap an operand that it did not before.
                overlap.check_apart(resize(target, result.shape), operands, may_coincide=False)
            _write_out(target, result)
        return targets[0] if len(names) == 1 else tuple(targets)

    return write


def _is_written(argument: Any) -> bool:
    return bool(argument.alias_info and argument.alias_info.is_write)


def under_lock(op: Op, handler: Handler) -> Handler:
    """An op that writes reads the whole old value first, and another thread's write in between would be lost."""
    arguments = private.schema_of(op).arguments
    written = [i for i, each in enumerate(arguments) if _is_written(each)]
    first, name = written[0], arguments[written[0]].name

    def locked(*args: Any, **kwargs: Any) -> Any:
        target = args[first] if first < len(args) else kwargs[name]
        target = target[0] if type(target) is list and target else target
        if not isinstance(target, DeviceTensor):
            return handler(*args, **kwargs)
        with target._held._cell.ref.graph.lock:
            return handler(*args, **kwargs)

    return locked


def written_lists(op: Op) -> list[int]:
    """The positions of the lists of tensors that `op` writes. torch leaves their version counters to the kernel."""
    arguments = enumerate(private.schema_of(op).arguments)
    return [i for i, each in arguments if _is_written(each) and "List" in str(each.type) and not each.kwarg_only]


def _signature(op: Op, left_out: Sequence[str] = ()) -> list[tuple[str, bool]]:
    kept = [each for each in private.schema_of(op).arguments if not each.is_out and each.name not in left_out]
    return [(str(each.type), each.kwarg_only) for each in kept]


def functional_variant(op: Op) -> Op | None:
    """The op that returns what this one writes. Overloads are not named alike, so it is found by its signature."""
    schema = private.schema_of(op)
    written = [each for each in schema.arguments if _is_written(each)]
    is_out = all(each.is_out for each in written)
    if any(str(each.type) != "Tensor" for each in written) or not (is_out or len(written) == 1):
        return None
    name = private.name_of(op)
    stem = name if is_out else name.replace("__i", "__", 1) if name.startswith("__i") else name.removesuffix("_")
    packet = getattr(torch.ops.aten, stem, None)
    candidates = [getattr(packet, each) for each in packet.overloads()] if packet else []
    for left_out in ((), _FACTORY_OPTIONS) if is_out else ((),):
        for variant in candidates:
            is_functional = not private.schema_of(variant).is_mutable and private.is_dispatched(variant)
            if is_functional and _signature(variant, left_out) == _signature(op, left_out):
                return variant
    return None
