"""Records our ops on device tensors, below autograd. differentiable.py does so above it."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from gradwire.frontends.torch.device.geometry import Geometry, elementwise_strides
from gradwire.frontends.torch.device.names import device_of, name_of, runtime_of
from gradwire.frontends.torch.device.tensor import DeviceTensor, view_of, with_strides, wrap
from gradwire.frontends.torch.torch_dense import LIBRARY
from gradwire.graph import sites
from gradwire.graph.refs import Cell, Ref, node_on
from gradwire.graph.views import View
from gradwire.runtime.runtime import Runtime
from gradwire_protos.ir.program import Apply, Vjp, program_of
from gradwire_protos.ops import OPS


def runtime_among(operands: Sequence[Any]) -> Runtime:
    for x in operands:
        if isinstance(x, DeviceTensor):
            return x._held._cell.ref.graph  # type: ignore[return-value]
    raise RuntimeError("expected all tensors to be on one device, but only some are on the server; use remote.put")


def ref_of(runtime: Runtime, x: Any) -> Ref:
    if isinstance(x, DeviceTensor):
        return runtime.own(x._held._ref())
    if not isinstance(x, Tensor):
        return runtime.own(x) if isinstance(x, Ref) else runtime.number(x)
    # As with CUDA, only a CPU tensor without dims may stand beside those of the device.
    if x.ndim or not x.is_cpu:
        raise RuntimeError(
            f"expected all tensors to be on one device, but found {name_of(device_of(runtime))} and "
            f"{name_of(x.device)}; move them with remote.put or .to(remote.device)"
        )
    return runtime.lift(x.detach())._ref()


def node_of(name: str, refs: Sequence[Ref], attributes: Mapping[str, Any]) -> Apply:
    return node_on(OPS[name], refs, attributes, torch.get_default_dtype() is torch.float64)


def record(runtime: Runtime, name: str, operands: Sequence[Any], attributes: Mapping[str, Any]) -> list[Ref]:
    refs = []
    for x in operands:
        # This is the path of nearly every operand, and spares it three calls.
        ref = held._cell.ref if type(x) is DeviceTensor and not (held := x._held)._views else x
        refs.append(ref if type(ref) is Ref and ref.graph is runtime else ref_of(runtime, x))
    return runtime.record(node_of(name, refs, attributes), refs, sites.caller())


def run(name: str, /, *operands: Any, **attributes: Any) -> Tensor:
    """Records one of our ops, and gives its first result."""
    return wrap(record(runtime_among(operands), name, operands, attributes)[0])


def run_all(name: str, /, *operands: Any, **attributes: Any) -> tuple[Tensor, ...]:
    return tuple(map(wrap, record(runtime_among(operands), name, operands, attributes)))


def make(device: torch.device, name: str, /, *operands: Any, **attributes: Any) -> Tensor:
    """Like `run`, for an op that may have no tensor among its operands."""
    return wrap(record(runtime_of(device), name, operands, attributes)[0])


def _unpermuted(operands: Sequence[Any], views: tuple[View, ...]) -> list[Any] | None:
    """If all operands with dims are the same permutation of their cells, the operands without that permutation."""
    if len(views) != 1 or views[0].node.name != "permute":
        return None
    found = []
    for x in operands:
        if isinstance(x, DeviceTensor) and x._held._views == views:
            x = x._held._cell.ref
        elif isinstance(x, Tensor) and x.ndim:
            return None
        found.append(x)
    return found


def pointwise(name: str, /, *operands: Any, **attributes: Any) -> Tensor:
    """Like `run`, but the result has the strides that torch would give it, so the same calls to `view` work on it."""
    runtime = runtime_among(operands)
    for x in operands:
        if type(x) is DeviceTensor and x._geometry and not x.is_contiguous():
            break
    else:
        return wrap(record(runtime, name, operands, attributes)[0])
    if unpermuted := _unpermuted(operands, x._held._views):
        (ref,) = record(runtime, name, unpermuted, attributes)
        if ref.value.spec.shape == x._memory_spec().shape:
            return view_of(
                Cell(ref), Geometry(tuple(x.shape), x.stride(), 0, LIBRARY.native_type(ref.value.spec.dtype))
            )
    result = wrap(record(runtime, name, operands, attributes)[0])
    layouts = tuple([(x.shape, x.stride()) for x in operands if isinstance(x, Tensor)])
    return with_strides(result, elementwise_strides(result.shape, layouts))


@lru_cache(1024)
def _vjp(node: Apply, arity: int, wanted: tuple[int, ...], has_saved: bool) -> Vjp:
    program = program_of(node.with_inputs(tuple(range(arity))))
    return Vjp(program, (), wanted, (0,), node.op.saves if has_saved else ())


def gradients(
    name: str,
    cotangent: Tensor,
    operands: Sequence[Any],
    wanted: Sequence[int],
    saved: Sequence[Tensor] = (),
    /,
    **attributes: Any,
) -> list[Any]:
    """For each operand of an op, its gradient if its position is wanted, and otherwise None.

    The cotangent is that of the first result. `saved` are the results that the op saves for backward.
    """
    found: list[Tensor | None] = [None] * len(operands)
    if wanted:
        runtime = runtime_among((cotangent, *operands))
        refs = [ref_of(runtime, x) for x in (*operands, *saved, cotangent)]
        node = _vjp(node_of(name, refs[: len(operands)], attributes), len(operands), tuple(wanted), bool(saved))
        for position, ref in zip(wanted, runtime.record(node, refs, sites.caller()), strict=True):
            found[position] = wrap(ref)
    return found


def gradient(name: str, cotangent: Tensor, /, *operands: Any, **attributes: Any) -> Tensor:
    found: Tensor = gradients(name, cotangent, operands, (0,), **attributes)[0]
    return found
