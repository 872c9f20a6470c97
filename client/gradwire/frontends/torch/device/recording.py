"""Records our ops on device tensors. Autograd knows nothing of these calls."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from gradwire.frontends.torch.device.geometry import Geometry, elementwise_strides
from gradwire.frontends.torch.device.names import device_of, journal_of
from gradwire.frontends.torch.device.tensor import DeviceTensor, SparseTensor, laid_out, view_of, wrap
from gradwire.frontends.torch.torch_dense import LIBRARY
from gradwire.graph import sites
from gradwire.graph.arguments import node_for
from gradwire.graph.journal import Journal
from gradwire.graph.values import Cell, Ref
from gradwire.graph.views import View
from gradwire_protos.ir.program import Apply, Vjp, program_of
from gradwire_protos.ops import OPS

T = TypeVar("T")

_REMEMBERED_NODES = 4096
# On dense operands, an op's node depends only on its name, its attributes and torch's default type.
_dense_nodes: dict[tuple[str, str, torch.dtype], Apply] = {}
_remembered: WeakKeyDictionary[Ref, dict[Hashable, Any]] = WeakKeyDictionary()


def journal_among(operands: Sequence[Any]) -> Journal:
    for x in operands:
        if isinstance(x, DeviceTensor):
            return x._held._cell.ref.recorder  # type: ignore[return-value]
    raise RuntimeError("expected all tensors to be on one device, but only some are on the server; use remote.put")


def ref_of(journal: Journal, x: Any) -> Ref:
    if isinstance(x, DeviceTensor):
        return journal.own(x._held._ref())
    if not isinstance(x, Tensor):
        return journal.own(x) if type(x) is Ref else journal.lift_number(x)._cell.ref
    # As with CUDA, only a CPU tensor without dims may stand beside those of the device.
    if x.ndim or not x.is_cpu:
        raise RuntimeError(
            f"expected all tensors to be on one device, but found {device_of(journal)} and {x.device}; "
            "move them with remote.put or .to(remote.device)"
        )
    return journal.lift(x.detach())._ref()


def node_on(name: str, refs: Sequence[Ref], attributes: Mapping[str, Any]) -> Apply:
    if attributes:
        # Tuples let the node be remembered.
        attributes = {key: tuple(value) if type(value) is list else value for key, value in attributes.items()}
    specs, prefers_double = [ref.value.spec for ref in refs], torch.get_default_dtype() is torch.float64
    return node_for(OPS[name], specs, attributes, prefers_double, lambda: refs[0].recorder.count_entries(refs[0]))


def _dense_node(name: str, refs: Sequence[Ref], attributes: Mapping[str, Any]) -> Apply:
    # Unlike equality, `repr` tells 1 from 1.0 and True, and 0.0 from -0.0.
    key = name, repr(attributes) if attributes else "", torch.get_default_dtype()
    node = _dense_nodes.get(key)
    if node is None:
        if len(_dense_nodes) >= _REMEMBERED_NODES:
            _dense_nodes.clear()
        node = _dense_nodes[key] = node_on(name, refs, attributes)
    return node


def record(journal: Journal, name: str, operands: Sequence[Any], attributes: Mapping[str, Any]) -> list[Ref]:
    refs, is_dense = [], True
    for x in operands:
        # This is the path of nearly every operand, and spares it three calls.
        if type(x) is DeviceTensor and not (held := x._held)._views and (ref := held._cell.ref).recorder is journal:
            refs.append(ref)
        else:
            refs.append(ref_of(journal, x))
            is_dense = is_dense and type(x) is not SparseTensor
    return journal.record((_dense_node if is_dense else node_on)(name, refs, attributes), refs, sites.caller())


def run(name: str, /, *operands: Any, **attributes: Any) -> Tensor:
    return wrap(record(journal_among(operands), name, operands, attributes)[0])


def run_all(name: str, /, *operands: Any, **attributes: Any) -> tuple[Tensor, ...]:
    return tuple(map(wrap, record(journal_among(operands), name, operands, attributes)))


def make(device: torch.device, name: str, /, *operands: Any, **attributes: Any) -> Tensor:
    """For an op that may have no tensor among its operands."""
    return wrap(record(journal_of(device), name, operands, attributes)[0])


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
    """The result lies in memory as it would in torch, so the same calls to `view` work on it."""
    journal = journal_among(operands)
    for x in operands:
        if type(x) is DeviceTensor and x._geometry and not x.is_contiguous():
            break
    else:
        return wrap(record(journal, name, operands, attributes)[0])
    if unpermuted := _unpermuted(operands, x._held._views):
        (ref,) = record(journal, name, unpermuted, attributes)
        if ref.value.spec.shape == x._memory_spec().shape:
            return view_of(
                Cell(ref), Geometry(tuple(x.shape), x.stride(), 0, LIBRARY.native_type(ref.value.spec.dtype))
            )
    result = wrap(record(journal, name, operands, attributes)[0])
    layouts = tuple([(x.shape, x.stride()) for x in operands if isinstance(x, Tensor)])
    return laid_out(result, elementwise_strides(result.shape, layouts))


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

    The cotangent is that of the first result. `saved` are the results that the op's record says backward takes.
    """
    found: list[Tensor | None] = [None] * len(operands)
    if wanted:
        journal = journal_among((cotangent, *operands))
        refs = [ref_of(journal, x) for x in (*operands, *saved, cotangent)]
        node = _vjp(_dense_node(name, refs[: len(operands)], attributes), len(operands), tuple(wanted), bool(saved))
        for position, ref in zip(wanted, journal.record(node, refs, sites.caller()), strict=True):
            found[position] = wrap(ref)
    return found


def gradient(name: str, cotangent: Tensor, /, *operands: Any, **attributes: Any) -> Tensor:
    found: Tensor = gradients(name, cotangent, operands, (0,), **attributes)[0]
    return found


def remembered(x: Tensor, key: Hashable, compute: Callable[[], T]) -> T:
    """What follows from the values of `x`, computed once for as long as those can be reached and stay the same."""
    assert isinstance(x, DeviceTensor)
    known, key = _remembered.setdefault(x._held._cell.ref, {}), (key, x._held._views)
    if key not in known:
        known[key] = compute()
    found: T = known[key]
    return found
