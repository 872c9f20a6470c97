"""torch's sparse tensors.

Autograd sees a sparse tensor only as it is taken apart into values or built from them. The two
steps are each other's derivative, and stand in for torch's own, whose gradients go dense or stop
at the first order.
"""

import weakref
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gradwire.frontends.torch import torch_dense
from gradwire.local import matching
from gradwire.local.operand import Kind, Operand, SparseForm
from gradwire.local.pattern import Pattern
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.indices import coo_spec, csr_spec
from gradwire_protos.ir.spec import Layout

_CONSTRUCTORS = ("SparseCooTensorWithDimsAndTensorsBackward", "SparseCompressedTensorBackward")
_OWN_NODES = ("_BuildBackward", "_TakeApartBackward", "RemoteCallBackward")
_HOOKED = "gradwire hooked"


def _read(x: Tensor, likely: Pattern | None = None) -> Operand:
    """Takes `x` apart, outside autograd."""
    torch_dense.check_plain(x)
    x, shape = x.detach(), tuple(x.shape)
    if x.layout == torch.sparse_coo:
        indices, values = torch_dense.to_host(x._indices()), torch_dense.to_operand(x._values().detach())
        spec = coo_spec(indices.shape, values.spec, shape)
        return Operand(
            spec,
            values.values,
            Kind(values.kind.home, FORM),
            Pattern.snapshot(spec.sparse_shape, (indices,), likely),
        )
    if x.layout not in (torch.sparse_csr, torch.sparse_csc):
        convert = ".to_dense()" if x.is_mkldnn else ".to_sparse_coo()"
        raise InvalidArgument(f"the layout {x.layout} is not supported; convert it with {convert}")
    if x.dense_dim() or x.ndim > 3:
        extra = "dense dims" if x.dense_dim() else "several batch dims"
        raise InvalidArgument(f"CSR of shape {shape} with {extra} is not supported; convert it with .to_sparse_coo()")
    is_csc = x.layout == torch.sparse_csc
    parts = (x.ccol_indices(), x.row_indices()) if is_csc else (x.crow_indices(), x.col_indices())
    crow, col = (torch_dense.to_host(part).reshape(-1) for part in parts)
    values = torch_dense.to_operand(x.values().reshape(-1).detach())
    spec = csr_spec(crow.shape, col.shape, values.spec, (*shape[:-2], shape[-1], shape[-2]) if is_csc else shape)
    kind = Kind(values.kind.home, FORM, col.itemsize == 8)
    pattern = Pattern.snapshot(spec.shape, (crow, col), likely)
    if not is_csc:
        return Operand(spec, values.values, kind, pattern)
    pattern, order = pattern.transposed()
    return Operand(spec._replace(shape=shape), values.values[order], kind, pattern)


def _build(parts: Operand, values: Tensor, is_csc: bool) -> Tensor:
    """Builds a sorted and coalesced tensor, outside autograd."""
    pattern, shape = parts.pattern, parts.spec.shape
    assert pattern is not None
    values = values.detach().contiguous()
    device = str(values.device)
    # torch cannot hold batches of unequal length, and crashes when it adds batched CSR.
    if pattern.layout is Layout.COO or len(shape) > 2:
        indices = torch_dense.LIBRARY.copy_of(pattern.as_coo().index[0], dtypes.INT64, device)
        return torch.sparse_coo_tensor(
            indices, values, shape, device=values.device, is_coalesced=True, check_invariants=False
        )
    if is_csc:
        pattern, order = pattern.transposed()
        values = values[order]
    index_type = pattern.index_type(parts.kind.wide_index)
    compressed, plain = (torch_dense.LIBRARY.copy_of(part, index_type, device) for part in pattern.index)
    layout = torch.sparse_csc if is_csc else torch.sparse_csr
    return torch.sparse_compressed_tensor(
        compressed, plain, values, shape, layout=layout, device=values.device, check_invariants=False
    )


class _TakeApart(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, parts: Operand) -> Tensor:
        ctx.parts, ctx.is_csc = parts.with_values(None), x.layout == torch.sparse_csc
        if ctx.is_csc and x.is_leaf and parts.pattern is not None:
            # torch cannot put a CSC tensor into `.grad`.
            ctx.parts.pattern = parts.pattern.as_coo()
        ctx.set_materialize_grads(False)
        values: Tensor = parts.values.detach()
        return values

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor | None) -> tuple[Tensor | None, None]:
        if cotangent is None:
            return None, None
        gradient = from_operand(matching.sparse_gradient(ctx.parts, cotangent), is_csc=ctx.is_csc)
        if torch.is_grad_enabled():
            _hook_constructors(ctx)
        else:
            # A gradient that nothing else holds loses its coalesced flag on the way into `.grad`.
            ctx.gradient = gradient
        return gradient, None


class _Build(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, parts: Operand, is_csc: bool) -> Tensor:
        ctx.pattern = parts.pattern
        ctx.set_materialize_grads(False)
        return _build(parts, values, is_csc)

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor | None) -> tuple[Tensor | None, None, None]:
        if cotangent is None:
            return None, None, None
        return matching.values_at(_any_operand(cotangent, ctx.pattern), ctx.pattern), None, None


class _Join(torch.autograd.Function):
    """The values of one use of a CSC tensor. Their gradient goes to the `junction` that all its uses share."""

    @staticmethod
    def forward(ctx: Any, junction: Tensor, parts: Operand) -> Tensor:
        ctx.junction = junction
        ctx.set_materialize_grads(False)
        values: Tensor = parts.values.detach()
        return values

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor | None) -> tuple[Tensor | None, None]:
        return cotangent, None


def _take_csc_apart(x: Tensor, parts: Operand) -> Tensor:
    """torch cannot add CSC tensors, so the gradients of several uses are added while they are still values.

    They meet at one `_TakeApart`, the junction, which all uses find in the metadata of the node that made `x`.
    """
    node: Any = x.grad_fn
    key = ("gradwire junction", x.output_nr)
    junction = node.metadata[key]() if key in node.metadata else None
    if junction is None or not junction.grad_fn.parts.pattern.equals(parts.pattern):
        unread = parts.values.new_zeros(()).expand(parts.values.shape)
        junction = _TakeApart.apply(x, parts.with_values(unread))
        # Weakly, since the junction's own node points back to this one.
        node.metadata[key] = weakref.ref(junction)
    values: Tensor = _Join.apply(junction, parts)
    return values


def _hook_constructors(node: Any) -> None:
    """torch's sparse constructors have no second derivative. Those behind `node` get a hook with our gradient."""
    found, seen = [node], {node}
    for later in found:
        for earlier, _ in later.next_functions:
            if earlier is None or earlier in seen or earlier.name() in _OWN_NODES:
                continue
            seen.add(earlier)
            if not earlier.name().startswith(_CONSTRUCTORS):
                found.append(earlier)
            elif not earlier.metadata.get(_HOOKED):
                earlier.metadata[_HOOKED] = True
                earlier.register_hook(partial(_constructor_gradient, _listed_positions(earlier._saved_result)))


def _listed_positions(x: Tensor) -> Pattern:
    """The positions of `x` in the order of its stored values, which for CSC is by columns."""
    pattern = _read(x.transpose(-2, -1) if x.layout == torch.sparse_csc else x).pattern
    assert pattern is not None
    if x.layout != torch.sparse_csc:
        return pattern
    *batch, columns, rows = pattern.as_coo().index[0]
    return Pattern(tuple(x.shape), (np.stack([*batch, rows, columns]),))


def _constructor_gradient(listed: Pattern, gradients: Any, cotangents: Any) -> Any:
    if not torch.is_grad_enabled() or cotangents[0] is None:
        return None
    distinct = listed.canonical().pattern
    values = matching.values_at(_any_operand(cotangents[0]), distinct)[np.searchsorted(distinct.keys(), listed.keys())]
    return tuple([None if each is None else values.reshape(each.shape) for each in gradients])


def _any_operand(x: Tensor, likely: Pattern | None = None) -> Operand:
    return torch_dense.to_operand(x) if x.layout == torch.strided else to_operand(x, likely=likely)


class TrainableCsr(Tensor):
    """A CSR result that needs a gradient. The second derivative of torch's own `values()` would be wrong."""

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            result = function(*args, **(kwargs or {}))
            if getattr(function, "__name__", "") == "values" and result.grad_fn is not None:
                return _Values.apply(args[0], result.detach())
            return _marked(result) if type(result) is Tensor and result.grad_fn is not None else result

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.detach().__reduce_ex__(protocol)


def _marked(x: Tensor) -> Tensor:
    if x.layout in (torch.sparse_csr, torch.sparse_csc):
        x.__class__ = TrainableCsr
    return x


class _Values(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, values: Tensor) -> Tensor:
        ctx.parts, ctx.is_csc = _read(x).with_values(None), x.layout == torch.sparse_csc
        ctx.listed = _listed_positions(x)
        return values.detach()

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor, None]:
        distinct = ctx.parts.pattern.canonical().pattern
        values = matching.values_at(matching.on_pattern(ctx.parts, ctx.listed, cotangent.reshape(-1)), distinct)
        return from_operand(matching.on_pattern(ctx.parts, distinct, values), is_csc=ctx.is_csc), None


def to_operand(x: Tensor, onto: Pattern | None = None, *, likely: Pattern | None = None) -> Operand:
    """With `onto`, the operand is padded with zeros to that pattern, and so is its gradient."""
    parts = _read(x, likely)
    if onto is not None:
        parts = matching.on_pattern(parts, onto, matching.values_at(parts, onto))
    if x.requires_grad and torch.is_grad_enabled():
        gets_csc_gradient = x.layout == torch.sparse_csc and not x.is_leaf
        parts.values = _take_csc_apart(x, parts) if gets_csc_gradient else _TakeApart.apply(x, parts)
    return parts


def from_operand(parts: Operand, *, is_csc: bool = False) -> Tensor:
    if not parts.requires_grad:
        return _build(parts, parts.values, is_csc)
    built: Tensor = _Build.apply(parts.values, parts, is_csc)
    return _marked(built)


FORM = SparseForm("torch", from_operand, to_operand)
