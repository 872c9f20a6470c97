"""A request with no meaning names the op, the argument and the shapes."""

import contextlib

import numpy as np
import pytest
import torch

from gradwire import Coo, Csr, InvalidArgument
from tests.ops.checks import Case
from tests.ops.operands import NUMPY_FORMS, TORCH_FORMS
from tests.ops.table import ROWS, TABLE


def refusal(remote, row, sample, form, dtype):
    with pytest.raises(InvalidArgument) as caught:
        row.call(remote, sample, Case(row, sample, form, dtype).given)
    message = str(caught.value)
    assert message.startswith(f"{row.op or row.name}: ")
    assert all(str(arg.shape) in message for arg in sample.tensors), message
    return message


@pytest.mark.parametrize("row", [row for row in ROWS if row.refusals], ids=lambda row: row.name)
def test_arguments_with_no_meaning(remote, row):
    for sample, words in row.refusals:
        for form in (TORCH_FORMS["coo"], NUMPY_FORMS["Coo-hybrid"]):
            assert words in refusal(remote, row, sample, form, torch.float32)


@pytest.mark.parametrize("row", [row for row in ROWS if row.refused_types], ids=lambda row: row.name)
def test_types_with_no_meaning(remote, row):
    for dtype in row.refused_types:
        message = refusal(remote, row, row.samples[0], TORCH_FORMS["coo"], dtype)
        assert str(dtype).removeprefix("torch.") in message


@pytest.mark.parametrize("wrong", ["text", None, np.ones(3, "m8[s]"), torch.ones(3).to(torch.float8_e5m2)], ids=repr)
def test_an_operand_that_is_no_supported_tensor(remote, wrong):
    for row in TABLE.values():
        if not row.method:
            sample = row.samples[0]
            given = Case(row, sample, TORCH_FORMS["coo"], torch.float32).given
            with pytest.raises(InvalidArgument, match=rf"^{row.op or row.name}: \S+: "):
                row.call(remote, sample, [wrong, *given[1:]])
    for name in ("fft", "ifft2", "fftn", "rfftn", "hfftn"):
        with pytest.raises(InvalidArgument, match=r"^fft\S*: (x|input): "):
            getattr(remote.fft, name)(wrong)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Coo([[0, 1]], [1.0], (2,)), r"values has shape \(1,\); expected \(2,\)"),
        (lambda: Coo([0, 1], [1.0, 2.0]), r"indices has shape \(2,\)"),
        (lambda: Coo([[0.0]], [1.0], (2,)), "indices is dense float64"),
        (lambda: Coo([[0]] * 9, [1.0], (1,) * 9), "9 sparse dims"),
        (lambda: Coo([[0]], [1.0], (-2,)), "negative"),
        (lambda: Coo([[2**32]], [1.0], (2,)), "holds 4294967296"),
        (lambda: Csr([0, 1], [0], [1.0], (2, 2)), r"crow has shape \(2,\); expected \(3,\)"),
        (lambda: Csr([0, 1], [0, 1], [1.0], (1, 2)), r"col has shape \(2,\)"),
        (lambda: Csr([1, 1], [0], [1.0], (1, 2)), "crow starts at 1"),
        (lambda: Csr([0, 2, 1], [0], [1.0], (2, 2)), "crow falls from 2 to 1"),
        (lambda: Csr([0, 1, 2], [0], [1.0], (2, 2)), "crow counts 2 entries"),
        (lambda: Csr([0, 1, 1, 2], [0, 0], [1.0, 1.0], (2, 1, 2)), "crow starts at 1"),
        (lambda: Csr([0, 1], [2], [1.0], (1, 2)), "col holds 2"),
        (lambda: torch.sparse_coo_tensor([[5]], [1.0], (2,)), "holds 5"),
        (lambda: torch.sparse_csr_tensor([0, 1], [-1], [1.0], (1, 2)), "col holds -1"),
        (lambda: torch.eye(4).to_sparse_bsr(2), "to_sparse_coo"),
        (lambda: torch.eye(4).to_sparse_bsc(2), "to_sparse_coo"),
        (lambda: torch.ones(2, 2, 2).to_sparse_csr(dense_dim=1), "to_sparse_coo"),
        (lambda: np.ma.masked_array([1.0, 2.0], [True, False]), r"\.filled\(nan\)"),
        (lambda: Coo([[0]], np.ma.masked_array([1.0])), r"\.filled\(nan\)"),
    ],
)
def test_a_broken_or_foreign_tensor(remote, make, words):
    with pytest.raises(InvalidArgument, match=words):
        remote.abs(make())


@pytest.mark.parametrize("key", [4, -5, (0, 0), (..., ...), [4], slice(None, None, 0), [True], 1.0], ids=repr)
def test_an_index_that_is_not_valid_or_in_range(remote, key):
    with pytest.raises(InvalidArgument, match="ind(ex|ices)"):
        remote.fuse(lambda x: x[key])(torch.ones(4))


def test_a_long_double_is_not_taken_for_a_complex_number(remote):
    # On some platforms it is a plain double, and so is accepted.
    with contextlib.suppress(InvalidArgument):
        assert remote.mul(np.ones(2), np.longdouble(2)).dtype == np.float64


def test_indices_computed_on_the_server_are_checked(remote):
    with pytest.raises(InvalidArgument, match=r"coo: indices\[0\] holds 3"):
        remote.fuse(lambda i, v: remote.to_dense(Coo(i + 1, v, (3,))))(torch.tensor([[2]]), torch.ones(1))
