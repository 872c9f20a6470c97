"""torch's sparse tensors.

Autograd sees a sparse tensor only as it is taken apart into values or built from them. The two
steps are each other's derivative, and stand in for torch's own, whose gradients go dense or stop
at the first order.
"""

import weakref
from typing import Any

import torch
from torch import Tensor

from gradwire.callers import warn_caller
from gradwire.frontends.torch import torch_dense
from gradwire.local import matching
from gradwire.local.operand import Kind, Operand, SparseForm
from gradwire.local.pattern import Pattern
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.indices import coo_spec, csr_spec
from gradwire_protos.ir.spec import Layout

_CONSTRUCTORS = ("SparseCooTensorWithDimsAndTensorsBackward", "SparseCompressedTensorBackward")
_NODES_SEARCHED = 64


def _read(x: Tensor) -> Operand:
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
            Pattern.snapshot(spec.sparse_shape, (indices,)),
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
    pattern = Pattern.snapshot(spec.shape, (crow, col))
    if not is_csc:
        return Operand(spec, values.values, kind, pattern)
    pattern, order = pattern.transposed()
    return Operand(spec._replace(shape=shape), values.values[order], kind, pattern)


def _build(parts: Operand, values: Tensor, is_csc: bool) -> Tensor:
    """A canonical tensor, outside autograd."""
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
            _warn_of_constructor(ctx)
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
        source = torch_dense.to_operand(cotangent) if cotangent.layout == torch.strided else to_operand(cotangent)
        return matching.values_at(source, ctx.pattern), None, None


class _Join(torch.autograd.Function):
    """Values whose gradient goes to a junction."""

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

    They meet at a junction, which all uses find in the metadata of the node that made `x`.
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


def _warn_of_constructor(node: Any) -> None:
    """Looks back through torch's own ops, as far as one of ours, for a sparse constructor."""
    found = [earlier for earlier, _ in node.next_functions if earlier]
    for position, earlier in enumerate(found):
        if earlier.name().startswith(_CONSTRUCTORS):
            warn_caller(
                "torch's sparse tensor constructors silently cut second derivatives; "
                "pass gradwire.Coo(indices, values, shape) or gradwire.Csr instead"
            )
            return
        if position < _NODES_SEARCHED and not isinstance(earlier, torch.autograd.function.BackwardCFunction):
            found += [further for further, _ in earlier.next_functions if further]


def to_operand(x: Tensor, onto: Pattern | None = None) -> Operand:
    """With `onto`, the operand is padded with zeros to that pattern, and so is its gradient."""
    parts = _read(x)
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
    return built


FORM = SparseForm("torch", from_operand, to_operand)
