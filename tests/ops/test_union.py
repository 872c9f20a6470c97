"""`union=True` stores the result and both gradients on the union of two patterns."""

import operator

import numpy as np
import pytest
import torch

from tests.ops.operands import NUMPY_FORMS, TORCH_FORMS, Operand, S
from tests.ops.results import assert_close, assert_stores, densified

OPS = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv}
pytestmark = pytest.mark.parametrize("name", OPS)


def pair(forms, first, second, shape=(4, 5)):
    rng = np.random.default_rng(3)
    return [Operand(rng, S(*shape, values="nonzero"), forms[name], torch.float64) for name in (first, second)]


def check(name, x, y, result, gradients):
    """With the result as the incoming gradient, both equal the dense gradients wherever those are not NaN."""
    union = x.stored | y.stored
    dense = [torch.tensor(each.dense, requires_grad=True) for each in (x, y)]
    expected = OPS[name](*dense)
    references = torch.autograd.grad(expected, dense, expected)
    for found, reference in zip((result, *gradients), (expected, *references), strict=True):
        assert_stores(found, union)
        is_number = ~reference.isnan()
        assert_close(densified(found)[0][is_number], reference[is_number])


@pytest.mark.parametrize(
    ("first", "second", "shape"),
    [
        ("coo-uncoalesced", "csr", (4, 5)),
        ("csc", "coo-empty", (4, 5)),
        ("coo-hybrid", "coo-hybrid", (9, 2)),
        ("csr", "csr", (2, 3, 4)),
        ("coo-hybrid", "coo", (4, 5)),
        ("csr", "coo-hybrid", (4, 5)),
    ],
)
def test_torch_and_fused(remote, name, first, second, shape):
    def call(x, y):
        return getattr(remote, name)(x, y, union=True)

    for function in (call, remote.fuse(lambda x, y: remote.coalesce(call(x, y)))):
        x, y = pair(TORCH_FORMS, first, second, shape)
        leaves = x.given.requires_grad_(), y.given.requires_grad_()
        result = function(*leaves)
        check(name, x, y, result, torch.autograd.grad(result, leaves, result.detach()))


@pytest.mark.parametrize(
    ("first", "second"), [("coo_array", "csr_matrix"), ("Csr-int32", "csc_array"), ("Coo-hybrid", "coo_array")]
)
def test_vjp(remote, name, first, second):
    x, y = pair(NUMPY_FORMS, first, second)
    result, pullback = remote.vjp(lambda x, y: getattr(remote, name)(x, y, union=True), x.given, y.given)
    check(name, x, y, result, pullback(result))


def test_a_container_keeps_one_gradient_for_each_value(remote, name):
    x, y = pair(TORCH_FORMS, "Coo-int32", "Csr")
    result = getattr(remote, name)(x.given, y.given, union=True)
    assert_stores(result, x.stored | y.stored)
    x.leaf.requires_grad_()
    (found,) = torch.autograd.grad(remote.sum(getattr(remote, name)(x.given, y.given, union=True)), x.leaf)
    leaf, dense = x.mirror(torch.float64)
    assert_close(found, torch.autograd.grad(OPS[name](dense, torch.tensor(y.dense)).sum(), leaf)[0])


def test_it_changes_nothing_beside_a_dense_operand(remote, name):
    x, other = pair(TORCH_FORMS, "coo", "coo")[0].given, torch.rand(4, 5) + 1
    found, expected = (getattr(remote, name)(x, other, union=union) for union in (True, False))
    assert found.layout == expected.layout
    assert_close(found, expected)
