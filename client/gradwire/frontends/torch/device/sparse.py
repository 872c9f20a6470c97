"""torch's functions of sparse tensors, in terms of ours.

They are caught by name above autograd, because torch's own gradients build dense matrices or stop at the first order.
The same table serves below it, for the ops that torch's C++ code calls.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from gradwire.frontends.torch.device import aliasing, dispatch, private, transfer
from gradwire.frontends.torch.device.differentiable import call
from gradwire.frontends.torch.device.geometry import Geometry
from gradwire.frontends.torch.device.lowerings.table import Ints, lowers, overload
from gradwire.frontends.torch.device.names import device_of
from gradwire.frontends.torch.device.private import Op
from gradwire.frontends.torch.device.recording import node_on, remembered, run
from gradwire.frontends.torch.device.tensor import SparseTensor, view_of, wrap_sparse
from gradwire.frontends.torch.torch_dense import dtype_of
from gradwire.graph.views import View
from gradwire_protos.ops.common import reduced_dims

F = TypeVar("F", bound=Callable[..., Any])

DIFFERENTIABLE: dict[str, Callable[..., Any]] = {}
# For these, torch's own autograd is right, or there is no gradient.
PLAIN: dict[str, Callable[..., Any]] = {}


def handles(*names: str, table: dict[str, Callable[..., Any]] = DIFFERENTIABLE) -> Callable[[F], F]:
    def register(function: F) -> F:
        table.update(dict.fromkeys(names, function))
        return function

    return register


def _cast(x: Tensor, dtype: torch.dtype | None) -> Tensor:
    return x if dtype in (None, x.dtype) else call("to", x, dtype=dtype_of(dtype))


def _unary(name: str, input: Tensor) -> Tensor:
    return call(name, input)


for _name in ("abs", "neg", "sqrt", "relu", "tanh", "t", "isnan"):
    handles(_name)(partial(_unary, _name))
handles("conj", "_conj", "conj_physical", "_conj_physical")(partial(_unary, "conj"))
handles("_coalesce")(partial(_unary, "coalesce"))
handles("transpose")(lambda input, dim0, dim1: call("transpose", input, dim0=dim0, dim1=dim1))
handles("pow", "__pow__")(lambda input, exponent: call("pow", input, p=exponent))
handles("add")(lambda input, other, alpha=1: call("add", input, other, alpha=alpha))
handles("sub")(lambda input, other, alpha=1: call("sub", input, other, alpha=alpha))
handles("mul")(lambda input, other: call("mul", input, other))
handles("sparse_mask")(lambda input, mask: call("sparse_mask", _dense(input), mask))
handles("smm")(lambda input, mat: call("smm", input, mat))
handles("hspmm")(lambda mat1, mat2: call("hspmm", mat1, mat2))
handles("mm", "spmm", "bmm", "_sparse_sparse_matmul")(lambda input, mat2: call("sparse.mm", input, mat2))
handles("matmul", "__matmul__")(lambda input, other: call("sparse.mm", input, other))
handles("__rmatmul__")(lambda x, other: call("sparse.mm", other, x))
handles("mv")(lambda input, vec: call("sparse.mm", input, vec))


def _dense(x: Tensor) -> Tensor:
    return call("to_dense", x) if isinstance(x, SparseTensor) else x


@handles("div", "true_divide")
def div(input: Tensor, other: Any, *, rounding_mode: str | None = None) -> Tensor:
    return call("div", input, other) if rounding_mode is None else dispatch.refuse("a sparse div with rounding_mode")


@handles("_sparse_mm")
def sparse_mm(mat1: Tensor, mat2: Tensor, reduce: str = "sum") -> Tensor:
    if reduce == "sum":
        return call("sparse.mm", mat1, mat2)
    return call("sparse.mm_reduce", mat1, mat2, reduce={"max": "amax", "min": "amin"}.get(reduce, reduce))


@handles("addmm", "_sparse_addmm")
def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    if not isinstance(input, SparseTensor):
        return call("sparse.addmm", input, mat1, mat2, beta=beta, alpha=alpha)
    product = call("mul", call("matmul", mat1, mat2), alpha)
    return call("add", product, input, alpha=beta) if beta else product


def _added_product(name: str, input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    return call(name, input, mat1, mat2, beta=beta, alpha=alpha)


handles("sspaddmm")(partial(_added_product, "sspaddmm"))


@handles("sparse_sampled_addmm")
def sampled_addmm(input: Tensor, mat1: Tensor, mat2: Tensor, **factors: Any) -> Tensor:
    return _added_product("sparse.sampled_addmm", input, mat1, mat2, **factors)


@handles("linear")
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    product = call("sparse.mm", input, weight.t())
    return product if bias is None else product + bias


@handles("_sparse_softmax")
def softmax(input: Tensor, dim: int, dtype: Any = None) -> Tensor:
    """ATen's variant passes False where Python's passes a type."""
    return call("sparse.softmax", _cast(input, dtype or None), dim=dim)


@handles("_sparse_log_softmax")
def log_softmax(input: Tensor, dim: int, dtype: Any = None) -> Tensor:
    shares = softmax(input, dim, dtype)
    return call("sparse.with_values", shares, call("sparse.values", shares).log())


@handles("sum", "_sparse_sum")
def total(input: SparseTensor, dim: Ints | int | None = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """As in torch, the result is sparse for as long as a sparse dim is left."""
    dims = reduced_dims((dim,) if isinstance(dim, int) else dim or (), input.ndim)
    summed = _cast(call("sum", _cast(input, dtype), dim=dims, keepdim=keepdim), dtype)
    left = sum(keepdim or d not in dims for d in range(input._spec.sparse_dim))
    if dim is None or not left:
        return summed
    stored = call("sum", call("sparse.with_values", input.detach(), _ones_for(input)), dim=dims, keepdim=keepdim)
    return call("sparse_mask", summed, _to_layout(stored, input.layout if left > 1 else torch.sparse_coo, left))


def _ones_for(x: Tensor) -> Tensor:
    return torch.ones_like(run("sparse.values", x), dtype=torch.int64)


@handles("norm", "native_norm")
def norm(
    input: Tensor, p: Any = 2, dim: Any = None, keepdim: bool = False, out: None = None, dtype: Any = None
) -> Tensor:
    if dim is not None or keepdim:
        dispatch.refuse("the norm of a sparse tensor along dims")
    return call("norm", _cast(input, dtype), p=2 if p in ("fro", None) else p)


@handles("to_dense", "_to_dense")
def to_dense(x: Tensor, dtype: Any = None, masked_grad: bool | None = None) -> Tensor:
    if masked_grad is False and x.requires_grad:
        dispatch.refuse("to_dense(masked_grad=False), whose gradient is dense,")
    return _cast(call("to_dense", x), dtype)


def _to_layout(x: Tensor, layout: torch.layout, sparse_dim: int | None = None) -> Tensor:
    if layout is torch.sparse_coo:
        return call("to_sparse", x, sparse_dim=sparse_dim)
    return call("to_sparse_csr", x) if layout is torch.sparse_csr else dispatch.refuse(f"the layout {layout}")


@lowers("_to_sparse", "_to_sparse.sparse_dim")
@handles("to_sparse", "_to_sparse", "to_sparse_coo")
def to_sparse(
    x: Tensor, sparse_dim: int | None = None, *, layout: Any = None, blocksize: Any = None, dense_dim: int | None = None
) -> Tensor:
    if blocksize is not None or (dense_dim and layout is torch.sparse_csr):
        dispatch.refuse("CSR with blocks or dense dims")
    return _to_layout(x, layout or torch.sparse_coo, sparse_dim if dense_dim is None else x.ndim - dense_dim)


@lowers("_to_sparse_csr")
@handles("to_sparse_csr", "_to_sparse_csr")
def to_sparse_csr(x: Tensor, dense_dim: int | None = None) -> Tensor:
    return to_sparse(x, layout=torch.sparse_csr, dense_dim=dense_dim)


@handles("values")
def values(x: SparseTensor) -> Tensor:
    is_recorded = x.requires_grad and torch.is_grad_enabled() and private.is_autograd_on()
    return _by_batch(x, call("sparse.values", x) if is_recorded else _values_view(x))


@handles("_values", table=PLAIN)
def _values_view(x: SparseTensor) -> Tensor:
    """Writing to it changes `x`."""
    ref = x._held._ref()
    node = node_on("sparse.values", [ref], {})
    (spec,) = node.op.infer([ref.value.spec], node.params, False)
    return view_of(x._held._cell, Geometry.whole(spec), (View(node, spec),))


def _by_batch(x: Tensor, listed: Tensor) -> Tensor:
    """torch gives the parts of batched CSR a row for each batch, so all batches must have as many entries."""
    if x.layout is torch.sparse_coo or x.ndim == 2:
        return listed
    each = len(listed) // max(len(x), 1)
    batches = torch.arange(len(listed), device=x.device) // max(each, 1)
    is_even = _indices(x)[0] == batches
    return call("checked", listed, is_even, rule="all batches of CSR have as many entries").reshape(len(x), each)


@handles("indices", "_indices", table=PLAIN)
def _indices(x: Tensor) -> Tensor:
    return remembered(x, "indices", lambda: run("sparse.indices", x)).clone()


def _as_index(x: SparseTensor, part: Tensor) -> Tensor:
    return part.to(torch.int64 if x._held._kind.wide_index else torch.int32, copy=True)


@handles("col_indices", table=PLAIN)
def col_indices(x: SparseTensor) -> Tensor:
    return remembered(x, "col", lambda: _as_index(x, _by_batch(x, _indices(x)[-1]))).clone()


@handles("crow_indices", table=PLAIN)
def crow_indices(x: SparseTensor) -> Tensor:
    def compute() -> Tensor:
        rows = torch.arange(x.shape[-2] + 1, device=x.device).expand(*x.shape[:-2], -1)
        return _as_index(x, torch.searchsorted(_by_batch(x, _indices(x)[-2]), rows))

    return remembered(x, "crow", compute).clone()


@handles("_nnz", table=PLAIN)
def count_entries(x: SparseTensor) -> int:
    batches = len(x) if x.layout is torch.sparse_csr and x.ndim == 3 else 1
    return x.count_distinct() // max(batches, 1)


handles("is_coalesced", table=PLAIN)(lambda x: True)
handles("_coalesced_", table=PLAIN)(lambda x, is_coalesced: x)
handles("sparse_dim", "_dimI", table=PLAIN)(lambda x: x._spec.sparse_dim if x.is_sparse else 2)
handles("dense_dim", "_dimV", table=PLAIN)(lambda x: x.ndim - x._spec.sparse_dim)
handles("detach", "alias", table=PLAIN)(lambda x: wrap_sparse(x._held))
handles("clone", table=PLAIN)(lambda x, memory_format=None: wrap_sparse(x._held._copy()))
handles("device", table=PLAIN)(lambda x: device_of(x._journal))
handles("is_nonzero", table=PLAIN)(lambda x: bool(run("is_nonzero", x)))
handles("is_same_size", table=PLAIN)(lambda x, other: x.shape == other.shape)


@handles("_to_copy", table=PLAIN)
def to_copy(x: Tensor, *, dtype: Any = None, layout: Any = None, device: Any = None, **hints: Any) -> Tensor:
    """The hints are about pinning, waiting and strides, none of which a sparse tensor on a server has."""
    if layout not in (None, x.layout):
        dispatch.refuse(f"to(layout={layout})")
    if device is not None and device != x.device:
        return transfer.move(x, device).to(dtype or x.dtype)
    return run("to", x, dtype=dtype_of(dtype or x.dtype))


@handles("zeros_like", "zero", table=PLAIN)
def zeros_like(x: SparseTensor, *, dtype: Any = None, layout: Any = None, device: Any = None, **hints: Any) -> Tensor:
    if layout is torch.strided:
        return torch.zeros(x.shape, dtype=dtype or x.dtype, device=device or x.device)
    spec = x._spec
    indices = torch.zeros((spec.sparse_dim, 0), dtype=torch.int64, device=x.device)
    empty = _coo(indices, indices.new_zeros((0, *spec.dense_shape), dtype=dtype or x.dtype), spec.shape, True)
    return _to_layout(empty, layout or x.layout).to(device or x.device)


@handles("copy", table=PLAIN)
def copy(x: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    return source.to(x.device, x.dtype, copy=True)


class _Entries(NamedTuple):
    """Stands for a pattern of which the client knows only the size."""

    entries: int

    def count_distinct(self) -> int:
        return self.entries


def _counted(x: Tensor, count: int) -> Tensor:
    assert isinstance(x, SparseTensor)
    x._held._ref().value.counted = _Entries(count)
    return x


def _coo(indices: Tensor, values: Tensor, shape: Ints, is_coalesced: bool | None) -> Tensor:
    made = call("coo", indices, values, shape=tuple(shape))
    if is_coalesced:
        return _counted(made, len(values))
    if not made.requires_grad:
        return made
    # Backward will need the number of distinct positions. For constant indices, only the first step has to ask.
    assert isinstance(made, SparseTensor)
    return _counted(made, remembered(indices, "distinct", made.count_distinct))


@lowers("_sparse_coo_tensor_with_dims_and_tensors", above_autograd=True)
def _construct_coo(
    sparse_dim: int,
    dense_dim: int,
    shape: Ints,
    indices: Tensor,
    values: Tensor,
    *,
    is_coalesced: Any = None,
    **options: Any,
) -> Tensor:
    """torch has given the parts the type and the device that the options name."""
    return _coo(indices, values, shape, is_coalesced)


@lowers("sparse_compressed_tensor.comp_plain_value_size", "_sparse_compressed_tensor_unsafe", above_autograd=True)
def _construct_csr(crow: Tensor, col: Tensor, values: Tensor, shape: Ints, *, layout: Any, **options: Any) -> Tensor:
    if layout is not torch.sparse_csr or len(shape) > 3 or values.ndim != col.ndim:
        dispatch.refuse(f"the layout {layout} with values of shape {tuple(values.shape)}")
    made = call("csr", crow.flatten(), col.flatten(), values.flatten(), shape=tuple(shape))
    assert isinstance(made, SparseTensor)
    made._held._kind = made._held._kind._replace(wide_index=col.dtype is torch.int64)
    return _counted(made, values.numel())


@handles("new")
def new(x: Tensor, indices: Tensor, values: Tensor, shape: Ints) -> Tensor:
    """The old way to construct COO, which SparseAdam uses."""
    return _coo(indices, values, shape, None)


@private.never_compiled
def _function(kind: type, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
    if not all(issubclass(each, Tensor) for each in types):
        return NotImplemented
    kwargs = kwargs or {}
    handler = DIFFERENTIABLE.get(getattr(function, "__name__", ""))
    with private.without_torch_function():
        # torch.func wraps the dense operands, which only torch's own dispatch can unwrap.
        if handler is None or kwargs.get("out") is not None or private.is_transformed():
            return function(*args, **kwargs)
        return handler(*args, **{name: value for name, value in kwargs.items() if name != "out"})


@private.never_compiled
def _dispatch(kind: type, op: Op, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None) -> Any:
    name, schema = private.name_of(op), private.schema_of(op)
    handler = PLAIN.get(name) or DIFFERENTIABLE.get(name)
    if handler is None and (pure := PLAIN.get(name[:-1]) or DIFFERENTIABLE.get(name[:-1])) and name.endswith("_"):
        handler = aliasing.writing_in_place(pure)
    if handler is None and private.is_composite(op):
        handler = private.portable_kernel(op)
    if handler is None or any(each.is_out for each in schema.arguments):
        dispatch.refuse(f"{op}, for a sparse tensor,")
    with private.without_torch_function():
        return handler(*args, **(kwargs or {}))


def install() -> None:
    SparseTensor.__torch_function__ = classmethod(_function)
    SparseTensor.__torch_dispatch__ = classmethod(_dispatch)  # type: ignore[assignment]
    private.register_kernel(overload("_to_copy"), to_copy, private.FOR_SPARSE)
