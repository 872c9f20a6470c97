"""Sums, products, transposes, solutions and reductions of sparse tensors."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from gradwire.frontends.torch.device.differentiable import call
from gradwire.frontends.torch.device.dispatch import refuse
from gradwire.frontends.torch.device.entries import Part
from gradwire.frontends.torch.device.lowerings.table import Ints
from gradwire.frontends.torch.device.parts import coordinates, has_own_order, listed_like, parts_of
from gradwire.frontends.torch.device.recording import run
from gradwire.frontends.torch.device.sparse.construction import coo
from gradwire.frontends.torch.device.sparse.conversions import cast, to_layout
from gradwire.frontends.torch.device.sparse.handlers import handles
from gradwire.frontends.torch.device.sparse.unary import conj
from gradwire.frontends.torch.device.tensor import SparseTensor
from gradwire_protos.ops.common import reduced_dims, wrap_dim


def _is_csc(x: Any) -> bool:
    return getattr(x, "layout", None) is torch.sparse_csc


handles("_coalesce")(lambda input: call("coalesce", input))
handles("smm")(lambda input, mat: call("smm", input, mat))
handles("hspmm")(lambda mat1, mat2: call("hspmm", mat1, mat2))
handles("mm", "spmm", "bmm", "_sparse_sparse_matmul")(lambda input, mat2: call("sparse.mm", input, mat2))
handles("matmul", "__matmul__")(lambda input, other: call("sparse.mm", input, other))
handles("__rmatmul__")(lambda x, other: call("sparse.mm", other, x))
handles("mv")(lambda input, vec: call("sparse.mm", input, vec))


@handles("transpose", "swapdims")
def transpose(input: SparseTensor, dim0: int, dim1: int) -> Tensor:
    """torch leaves the entries in their order. CSR becomes CSC over the same parts."""
    dims = [wrap_dim(dim, max(input.ndim, 1)) for dim in (dim0, dim1)]
    if dims[0] == dims[1]:
        return input.clone()
    is_coo, sparse_dim = input.layout is torch.sparse_coo, input._spec.sparse_dim
    is_flipped = not is_coo and min(dims) == input.ndim - 2
    result = call("transpose", input, dim0=dim0, dim1=dim1, as_csc=_is_csc(input) != is_flipped)
    assert isinstance(result, SparseTensor)
    result._held._kind = input._held._kind
    if is_flipped:
        result._held.list_in(parts_of(input), is_sorted=not has_own_order(input._held))
    elif is_coo and max(dims) < sparse_dim:
        index, values = (part.copy() for part in parts_of(input))
        order = [dims[1] if d == dims[0] else dims[0] if d == dims[1] else d for d in range(sparse_dim)]
        result._held.is_coalesced = False
        result._held.list_in([Part(lambda: torch.stack([index.tensor()[d] for d in order])), values], is_sorted=False)
    return result


@handles("t", "T")
def t(input: SparseTensor) -> Tensor:
    return transpose(input, 0, -1) if input.ndim <= 2 else refuse("t, for a sparse tensor of over 2 dims,")


@handles("mT")
def matrix_transpose(input: SparseTensor) -> Tensor:
    if input.ndim < 2:
        raise RuntimeError(f"only matrices and batches of them have this transpose, but the tensor is {input.ndim}-D")
    return transpose(input, -2, -1)


@handles("mH", "adjoint")
def adjoint(input: SparseTensor) -> Tensor:
    return conj(matrix_transpose(input))


handles("H")(lambda input: conj(t(input)))
handles("swapaxes")(lambda input, axis0, axis1: transpose(input, axis0, axis1))


def _at_entries(x: Tensor, dense: Any) -> Any:
    """The values of a number or a dense tensor at the listed entries of `x`."""
    if not isinstance(dense, Tensor) or not dense.ndim:
        return dense
    return dense.expand(x.shape)[tuple(coordinates(x))].reshape(parts_of(x)[-1].tensor().shape)


def _are_listed_alike(x: SparseTensor, y: SparseTensor) -> bool:
    """Whether both have an order of their own, and the very same indices."""
    if x.layout is not y.layout or not (has_own_order(x._held) and has_own_order(y._held)):
        return False
    own, other = ([part.tensor()._held._ref().value for part in parts_of(each)[:-1]] for each in (x, y))
    return own == other


def _scaled(name: str, input: Any, other: Any) -> Tensor:
    x, factor = (input, other) if isinstance(input, SparseTensor) else (other, input)
    result = call(name, input, other, as_csc=_is_csc(x))
    if isinstance(factor, SparseTensor):
        if not _are_listed_alike(x, factor) or x.count_distinct() != parts_of(x)[-1].tensor().shape[0]:
            return result
        return listed_like(x, result, lambda values: run(name, values, parts_of(factor)[-1].tensor()))
    return listed_like(x, result, lambda values: run(name, values, _at_entries(x, factor)).to(result.dtype))


handles("mul")(lambda input, other: _scaled("mul", input, other))


def _sum(name: str, input: Any, other: Any, alpha: Any = 1) -> Tensor:
    """Operands that share their indices keep their order. Otherwise torch promises none, and the result is sorted."""
    result = call(name, input, other, alpha=alpha, as_csc=_is_csc(input))
    if not (isinstance(input, SparseTensor) and isinstance(other, SparseTensor) and isinstance(result, SparseTensor)):
        return result
    if not _are_listed_alike(input, other):
        return result
    return listed_like(input, result, lambda values: run(name, values, parts_of(other)[-1].tensor(), alpha=alpha))


for _name in ("add", "sub"):
    handles(_name)(partial(_sum, _name))


@handles("sparse_mask")
def sparse_mask(input: Tensor, mask: SparseTensor) -> Tensor:
    dense = call("to_dense", input) if isinstance(input, SparseTensor) else input
    if mask.layout is torch.sparse_coo and not mask._held.is_coalesced and dense.shape == mask.shape:
        # A position that the mask lists twice gets its value twice.
        return coo(coordinates(mask).clone(), _at_entries(mask, dense), mask.shape, False)
    result = call("sparse_mask", dense, mask.detach(), as_csc=_is_csc(mask))
    return listed_like(mask, result, lambda values: _at_entries(mask, dense).clone())


@handles("div", "true_divide")
def div(input: Tensor, other: Any, *, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode is None:
        return _scaled("div", input, other)
    if not input.is_sparse or (isinstance(other, Tensor) and other.ndim):
        refuse("a sparse div with rounding_mode, other than of COO by one number,")
    return call(
        "sparse.with_values", input.detach(), call("sparse.values", input).div(other, rounding_mode=rounding_mode)
    )


handles("floor_divide", "__floordiv__")(partial(div, rounding_mode="floor"))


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


@handles("addmv")
def addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    if (mat.ndim, vec.ndim) != (2, 1) or input.ndim > 1:
        raise RuntimeError(f"vector + matrix @ vector expected, got {input.ndim}, {mat.ndim}, {vec.ndim}")
    return addmm(input.unsqueeze(-1), mat, vec.unsqueeze(-1), beta=beta, alpha=alpha).squeeze(-1)


def _added_product(name: str, input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    return call(name, input, mat1, mat2, beta=beta, alpha=alpha)


handles("sspaddmm")(partial(_added_product, "sspaddmm"))


@handles("sparse_sampled_addmm")
def sampled_addmm(input: Tensor, mat1: Tensor, mat2: Tensor, **factors: Any) -> Tensor:
    result = _added_product("sparse.sampled_addmm", input, mat1, mat2, **factors)
    if input.ndim > 2 or result.ndim > 2:
        return result

    def in_order(values: Tensor) -> Tensor:
        rows, columns = coordinates(input)
        return run("sparse.values", result)[(rows * input.shape[1] + columns).argsort().argsort()]

    return listed_like(input, result, in_order)


@handles("linear")
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    product = call("sparse.mm", input, weight.t())
    return product if bias is None else product + bias


@handles("_spsolve")
def spsolve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """Beyond torch's own, it takes any sparse layout, several right-hand sides and `left=False`."""
    if A.dtype is not B.dtype:
        raise RuntimeError(f"spsolve: A is {A.dtype} and B is {B.dtype}; expected one type")
    solve = partial(call, "sparse.solve", rtol=0.0)
    return solve(A, B) if left else solve(call("t", A), B.t()).t()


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
    if dim is None or not left or (input.is_sparse and set(dims) >= set(range(input._spec.sparse_dim))):
        return summed
    stored = call("sum", call("sparse.with_values", input.detach(), _ones_for(input)), dim=dims, keepdim=keepdim)
    result = call("sparse_mask", summed, to_layout(stored, input.layout if left > 1 else torch.sparse_coo, left))
    # With `keepdim`, torch does not mark the result as coalesced.
    result._held.is_coalesced = not (keepdim and input.is_sparse)  # type: ignore[attr-defined]
    return result


def _ones_for(x: Tensor) -> Tensor:
    return torch.ones_like(run("sparse.values", x), dtype=torch.int64)


@handles("norm", "native_norm")
def norm(
    input: Tensor, p: Any = 2, dim: Any = None, keepdim: bool = False, out: None = None, dtype: Any = None
) -> Tensor:
    if dim is not None or keepdim:
        refuse("the norm of a sparse tensor along dims")
    return call("norm", cast(input, dtype), p=2 if p in ("fro", None) else p)
