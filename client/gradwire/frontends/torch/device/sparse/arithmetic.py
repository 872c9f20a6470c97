"""Elementwise functions, products and reductions of sparse tensors."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from gradwire.frontends.torch.device.differentiable import call
from gradwire.frontends.torch.device.dispatch import refuse
from gradwire.frontends.torch.device.lowerings.table import Ints
from gradwire.frontends.torch.device.recording import run
from gradwire.frontends.torch.device.sparse.conversions import cast, to_layout
from gradwire.frontends.torch.device.sparse.table import handles
from gradwire.frontends.torch.device.tensor import SparseTensor
from gradwire_protos.ops.common import reduced_dims, wrap_dim


def _unary(name: str, input: Tensor) -> Tensor:
    return call(name, input)


for _name in ("abs", "neg", "sqrt", "tanh", "t", "isnan"):
    handles(_name)(partial(_unary, _name))
handles("conj", "_conj", "conj_physical", "_conj_physical")(partial(_unary, "conj"))
handles("relu")(lambda input, inplace=False: input.relu_() if inplace else call("relu", input))
handles("_coalesce")(partial(_unary, "coalesce"))
handles("T")(lambda input: call("t", input) if input.ndim <= 2 else refuse("T, for a sparse tensor of over 2 dims,"))
handles("transpose")(lambda input, dim0, dim1: call("transpose", input, dim0=dim0, dim1=dim1))
handles("pow", "__pow__")(lambda input, exponent: call("pow", input, p=exponent))
handles("add")(lambda input, other, alpha=1: call("add", input, other, alpha=alpha))
handles("sub")(lambda input, other, alpha=1: call("sub", input, other, alpha=alpha))
handles("mul")(lambda input, other: call("mul", input, other))
handles("smm")(lambda input, mat: call("smm", input, mat))
handles("hspmm")(lambda mat1, mat2: call("hspmm", mat1, mat2))
handles("mm", "spmm", "bmm", "_sparse_sparse_matmul")(lambda input, mat2: call("sparse.mm", input, mat2))
handles("matmul", "__matmul__")(lambda input, other: call("sparse.mm", input, other))
handles("__rmatmul__")(lambda x, other: call("sparse.mm", other, x))
handles("mv")(lambda input, vec: call("sparse.mm", input, vec))


@handles("sparse_mask")
def sparse_mask(input: Tensor, mask: Tensor) -> Tensor:
    return call("sparse_mask", call("to_dense", input) if isinstance(input, SparseTensor) else input, mask)


@handles("div", "true_divide")
def div(input: Tensor, other: Any, *, rounding_mode: str | None = None) -> Tensor:
    return call("div", input, other) if rounding_mode is None else refuse("a sparse div with rounding_mode")


@handles("_sparse_mm")
def sparse_mm(sparse: Tensor, dense: Tensor, reduce: str = "sum") -> Tensor:
    if reduce == "sum":
        return call("sparse.mm", sparse, dense)
    return call("sparse.mm_reduce", sparse, dense, reduce={"max": "amax", "min": "amin"}.get(reduce, reduce))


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
    return call("sparse.softmax", cast(input, dtype or None), dim=dim)


@handles("_sparse_log_softmax")
def log_softmax(input: Tensor, dim: int, dtype: Any = None) -> Tensor:
    """The logarithm of the softmax would be infinite wherever that underflows."""
    assert isinstance(input, SparseTensor)
    x, d, sparse_dim = cast(input, dtype or None), wrap_dim(dim, input.ndim), input._spec.sparse_dim
    scores, pattern = call("sparse.values", x), x.detach()
    if d >= sparse_dim:
        return call("sparse.with_values", pattern, scores.log_softmax(d - sparse_dim + 1))

    def sum_of_line(terms: Tensor) -> Tensor:
        """For each entry, the sum of the terms of all entries that differ from it only in `dim`."""
        sums = call("sum", call("sparse.with_values", pattern, terms), dim=(d,), keepdim=True)
        return call("sparse.values", call("mul", call("sparse.with_values", pattern, torch.ones_like(terms)), sums))

    # The mean of a line's scores, weighted by their softmax, is near enough to the largest that nothing overflows.
    shares = call("sparse.values", softmax(pattern, d))
    centred = scores - sum_of_line(torch.where(shares > 0, shares * scores.detach(), 0))
    return call("sparse.with_values", pattern, centred - sum_of_line(centred.exp()).log())


@handles("sum", "_sparse_sum")
def total(input: SparseTensor, dim: Ints | int | None = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """As in torch, the result is sparse for as long as a sparse dim is left."""
    if dim is not None and not isinstance(dim, int) and not len(dim):
        refuse("a sparse sum over an empty list of dims")
    dims = reduced_dims((dim,) if isinstance(dim, int) else dim or (), input.ndim)
    summed = cast(call("sum", cast(input, dtype), dim=dims, keepdim=keepdim), dtype)
    left = sum(keepdim or d not in dims for d in range(input._spec.sparse_dim))
    if dim is None or not left:
        return summed
    stored = call("sum", call("sparse.with_values", input.detach(), _ones_for(input)), dim=dims, keepdim=keepdim)
    return call("sparse_mask", summed, to_layout(stored, input.layout if left > 1 else torch.sparse_coo, left))


def _ones_for(x: Tensor) -> Tensor:
    return torch.ones_like(run("sparse.values", x), dtype=torch.int64)


@handles("norm", "native_norm")
def norm(
    input: Tensor, p: Any = 2, dim: Any = None, keepdim: bool = False, out: None = None, dtype: Any = None
) -> Tensor:
    if dim is not None or keepdim:
        refuse("the norm of a sparse tensor along dims")
    return call("norm", cast(input, dtype), p=2 if p in ("fro", None) else p)
