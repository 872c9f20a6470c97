"""The bytes that one value takes, and that one op needs while it runs and while it is differentiated."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import torch

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.indices import crow_length
from gradwire_protos.ir.op import Entries
from gradwire_protos.ir.planning import Step
from gradwire_protos.ir.program import Apply
from gradwire_protos.ir.spec import Layout, Spec
from gradwire_protos.ops.common import broadcast
from gradwire_server.kernels import KERNELS
from gradwire_server.memory import traits
from gradwire_server.sparse.sums import add_up_bytes
from gradwire_server.torch_types import TORCH, working_type

# Keys, their sorted copy, the order and the slots: sorting is the costliest index work.
_INDEX_WORK_PER_ENTRY = 48
_CROW_WORK_PER_ROW = 32
# A pattern remembers its other forms: compressed rows, and those of its transpose with the order of the entries.
_DERIVED_PER_ENTRY = 24
# An index's checked and widened copies, and the sort by which the gradient of a gather adds up.
_BYTES_PER_INDEX = 26
_GRADIENT_BYTES_PER_INDEX = 48
# MKL packs blocks of a dense product's operands.
_PACKED_BYTES_PER_THREAD = 6 << 20

_WORKING_ITEMSIZE = {dtype: working_type(theirs).itemsize for dtype, theirs in TORCH.items()}


def elements(spec: Spec) -> int:
    return prod(spec.values_shape)


def of_values(spec: Spec) -> int:
    return elements(spec) * spec.dtype.itemsize


def of_value(spec: Spec) -> int:
    return of_values(spec) + 8 * (spec.nnz or 0)


def _rows(spec: Spec) -> int:
    return crow_length(spec.shape) if spec.layout is Layout.CSR else 0


def on_the_wire(spec: Spec) -> int:
    return of_values(spec) + 8 * (spec.sparse_dim * (spec.nnz or 0) + _rows(spec))


def of_input(spec: Spec) -> int:
    """A sparse one may have duplicates, and then is held both as it was listed and coalesced."""
    if not spec.is_sparse:
        return of_values(spec)
    return on_the_wire(spec) + of_value(spec) + _DERIVED_PER_ENTRY * (spec.nnz or 0) + 8 * _rows(spec)


def of_converting(spec: Spec) -> int:
    """Temporaries for going between a sparse tensor's wire form and its pattern."""
    if not spec.is_sparse:
        return 0
    return (spec.nnz or 0) * _INDEX_WORK_PER_ENTRY + _rows(spec) * _CROW_WORK_PER_ROW + on_the_wire(spec)


class _Sizes(NamedTuple):
    """An op's operands and then its results, in the type that it computes in."""

    each: list[int]
    # Of those, the ones that exist in that type only as a temporary.
    casts: int


def _working_sizes(step: Step) -> _Sizes:
    specs, result = (*step.operands, *step.results), step.results[0].dtype
    widest = _WORKING_ITEMSIZE[result]
    if not result.is_inexact and any(spec.is_sparse for spec in specs):
        widest = 8
    elif result is dtypes.BOOL:
        widest = max([_WORKING_ITEMSIZE[spec.dtype] for spec in specs if spec.shape], default=1)
    each, casts = [], 0
    for position, spec in enumerate(specs):
        is_selector = spec.dtype is dtypes.BOOL and (
            position >= len(step.operands) or (step.node.name, position) == ("where", 0)
        )
        is_selector |= step.node.name in traits.GATHERING and 0 < position < len(step.operands)
        # A complex operand of a real result, or a floating one of an integer result, stays as it is.
        stays = spec.dtype.is_inexact and (not result.is_inexact or spec.dtype.is_complex > result.is_complex)
        stays |= (
            step.node.name in traits.READS_REAL_PARTS and spec.dtype.is_inexact and 2 * spec.dtype.itemsize == widest
        )
        itemsize = _WORKING_ITEMSIZE[spec.dtype]
        if (spec.is_sparse or not is_selector) and not (stays and result is not dtypes.BOOL):
            itemsize = max(itemsize, widest)
        each.append(elements(spec) * itemsize)
        is_cast = itemsize != spec.dtype.itemsize or not (spec.dtype is result or is_selector or stays)
        casts += each[-1] * is_cast
    return _Sizes(each, casts)


def _is_one_pass(step: Step) -> bool:
    if step.node.name not in traits.ONE_PASS or any(spec.is_sparse for spec in step.operands):
        return False
    # Integers and complex numbers get checks and special cases.
    numbers = [spec.dtype for spec in step.operands if spec.shape and spec.dtype is not dtypes.BOOL]
    return all(dtype.is_inexact for dtype in numbers) and (
        step.node.name in ("mul", "div", "sum", "mean", "neg", "exp", "conj") or not any(x.is_complex for x in numbers)
    )


def _indices(step: Step) -> int:
    """How many positions a gathering op picks."""
    return prod(broadcast(*[spec.shape for spec in step.operands[1:]])) if len(step.operands) > 1 else 0


def is_matrix_product(step: Step) -> bool:
    """Whether it multiplies a sparse matrix and a dense one, which is one call to a library."""
    shapes = [(spec.ndim, spec.sparse_dim) for spec in step.operands]
    return step.node.name == "sparse.mm" and sorted(shapes) == [(2, 0), (2, 2)] and step.results[0].dtype.is_inexact


def workspace(step: Step, strided: Sequence[bool]) -> int:
    """What an op needs besides its operands and results. `strided` says which operands may not be row-major."""
    assert isinstance(step.node, Apply)
    if traits.is_view(step):
        return 0
    kernel, (each, casts) = KERNELS[step.node.name], _working_sizes(step)
    extra = kernel.extra_bytes(step) if kernel.extra_bytes else 0
    if _is_one_pass(step):
        return casts + (extra if step.results[0].dtype.is_inexact else 0)
    total = casts + sum([size for size, is_strided in zip(each, strided, strict=False) if is_strided])
    if step.node.name in traits.GATHERING:
        return total + _BYTES_PER_INDEX * _indices(step)
    if step.node.name == "nanmedian":
        # It reads narrow types as they are.
        total -= casts if step.operands[0].dtype.itemsize < 8 else 0
    elif step.node.name in ("matmul", "einsum"):
        total += min(sum(each[: len(step.operands)]), _PACKED_BYTES_PER_THREAD * torch.get_num_threads())
    elif step.node.name == "isfinite" or (step.node.name == "abs" and step.operands[0].dtype.is_complex):
        # torch first makes the magnitudes, in the operand's own type.
        total += each[0]
    if is_matrix_product(step):
        # A dense operand on the left is transposed first.
        total += extra + each[-1] + (0 if step.operands[0].is_sparse else each[0])
    else:
        total += int(kernel.workspace * sum(each)) + extra
    keeps_pattern = step.node.op.entries is Entries.KEPT and len(step.operands) == 1 and not kernel.workspace
    for spec in () if keeps_pattern else (*step.operands, *step.results):
        if spec.is_sparse:
            # A product makes every element of a hybrid tensor an entry of its own.
            total += _INDEX_WORK_PER_ENTRY * max(spec.nnz or 0, elements(spec) if kernel.workspace else 0)
    return total


class Backward(NamedTuple):
    # What autograd keeps from the forward pass: operands by position, the results, and bytes of temporaries.
    operands: Sequence[int]
    keeps_results: bool
    kept_bytes: int
    # What the backward step needs besides that, its cotangents and its gradients.
    workspace: int


def backward(step: Step, wanted: Sequence[int], strided: Sequence[bool]) -> Backward:
    """`wanted` are the positions of the operands that need a gradient."""
    assert isinstance(step.node, Apply)
    name, reads = step.node.name, step.node.op.reads
    (each, casts), forward = _working_sizes(step), workspace(step, strided)
    result, everything = each[len(step.operands)], range(len(step.operands))
    if name in traits.GATHERING:
        x, count = step.operands[0], _indices(step)
        adding = add_up_bytes(elements(step.results[0]), elements(x), _WORKING_ITEMSIZE[x.dtype])
        return Backward((), False, 8 * count, forward + result + adding + _GRADIENT_BYTES_PER_INDEX * count)
    # The gradient of an operand that broadcasts is made at the result's size, and only then summed.
    stretched = sum([result for position in wanted if each[position] < result]) if name in traits.ONE_PASS else 0
    needed = casts + stretched + max(forward - casts, _formula_bytes(step, wanted, each))
    is_dense = not any(spec.is_sparse for spec in (*step.operands, *step.results))
    if name == "segment_reduce" and step.node.params["reduce"] in ("sum", "mean"):
        return Backward((), False, _BYTES_PER_INDEX * elements(step.operands[1]), casts + max(each))
    if name in traits.KEEP_RESULT and is_dense:
        return Backward((), True, casts, needed)
    if name in traits.KEEP_OPERANDS and is_dense:
        return Backward(everything, False, casts, needed)
    if name in traits.KEEP_READ and (is_dense or is_matrix_product(step)):
        read = everything if reads is None else sorted({i for position in wanted for i in reads.get(position, ())})
        # A batched product keeps the copies that it makes of its operands.
        copies = forward if name == "matmul" and step.results[0].ndim > 2 else casts
        return Backward(read, False, copies if read else 0, needed + forward * (not is_dense))
    return Backward(everything, True, forward + (result if name == "abs" else 0), needed)


def _formula_bytes(step: Step, wanted: Sequence[int], sizes: list[int]) -> int:
    """The temporaries of an op's gradient formula. One is always a copy of the cotangent, which has any strides."""
    name, result = step.node.name, sizes[len(step.operands)]
    if name in traits.LEAN_BACKWARD and not any(spec.dtype.is_complex for spec in step.operands):
        return result
    if name in ("matmul", "slice") or traits.is_view(step) or is_matrix_product(step):
        return max(result, *(sizes[position] for position in wanted))
    return (5 if name in traits.LONG_BACKWARD else 3) * max(sizes)
