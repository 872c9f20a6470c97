"""Sparse tensors on the device, against the same computation on dense local ones."""

import pytest
import torch
from torch import nn

import gradwire

# Each takes two sparse matrices and a dense one. The second function, if there is one, is the dense reference.
CASES = {
    "sparse.mm": (lambda a, b, x: torch.sparse.mm(a, x), lambda a, b, x: a @ x),
    "spmm": (lambda a, b, x: torch.spmm(a, x),),
    "@": (lambda a, b, x: x.t() @ a.t() @ (b @ x[:, 0]),),
    "sparse @ sparse": (lambda a, b, x: a @ b,),
    "linear": (lambda a, b, x: nn.functional.linear(a, x.t(), x[0]),),
    "addmm": (lambda a, b, x: torch.addmm(x, a, x, beta=2, alpha=3),),
    "arithmetic": (lambda a, b, x: (a + 2 * b - a * b) / 4,),
    "with dense": (lambda a, b, x: x @ x.t() + a * x[:, :1],),
    "unary": (lambda a, b, x: (-a.abs().tanh() + b**2).relu().transpose(0, 1),),
    "sum": (
        lambda a, b, x: a.sum() * torch.sparse.sum(a, 0).to_dense() + b.norm(),
        lambda a, b, x: a.sum() * a.sum(0) + b.norm(),
    ),
    "smm": (lambda a, b, x: torch.smm(a, x).to_dense() + torch.hspmm(b, x), lambda a, b, x: (a + b) @ x),
    "sspaddmm": (lambda a, b, x: torch.sspaddmm(a, b, x @ x.t(), beta=2), lambda a, b, x: 2 * a + b @ x @ x.t()),
    "sampled_addmm": (
        lambda a, b, x: torch.sparse.sampled_addmm(a, x, x.t()),
        lambda a, b, x: a + x @ x.t() * (a != 0),
    ),
    "sparse_mask": (lambda a, b, x: (x @ x.t()).sparse_mask(a), lambda a, b, x: x @ x.t() * (a != 0)),
    "softmax": (
        lambda a, b, x: torch.sparse.softmax(a, 1),
        lambda a, b, x: a.masked_fill(a == 0, -torch.inf).softmax(1),
    ),
    "log_softmax": (
        lambda a, b, x: torch.sparse.log_softmax(a, 1),
        lambda a, b, x: a.masked_fill(a == 0, -torch.inf).log_softmax(1).masked_fill(a == 0, 0),
    ),
    "keywords": (
        lambda a, b, x: torch.sparse.mm(sparse=nn.functional.relu(a.T), dense=x) * b.sum(axis=(0, 1)),
        lambda a, b, x: a.T.relu() @ x * b.sum(),
    ),
    "mean": (lambda a, b, x: torch.sparse.mm(a, x, "mean"), lambda a, b, x: a @ x / (a != 0).sum(1, True)),
    "amax": (
        lambda a, b, x: torch.sparse.mm(a, x, "amax"),
        lambda a, b, x: (a[..., None] * x).masked_fill(a[..., None] == 0, -torch.inf).amax(1),
    ),
    "conversions": (
        lambda a, b, x: a.to_sparse_csr().to_sparse().coalesce().float().double().clone(),
        lambda a, b, x: a.float().double(),
    ),
}
INDICES = torch.tensor([[0, 1, 1, 2, 3, 3], [1, 0, 3, 2, 0, 1]]), torch.tensor([[0, 0, 2, 3], [1, 2, 2, 3]])


def built(layout, indices, values):
    if layout == "dense":
        return values.new_zeros(4, 4).index_put(tuple(indices), values, accumulate=True)
    if layout == "coo":
        return torch.sparse_coo_tensor(indices, values, (4, 4))
    crow = torch.searchsorted(indices[0], torch.arange(5, device=values.device))
    return torch.sparse_csr_tensor(crow, indices[1], values, (4, 4))


def derivatives(function, layout, indices, leaves):
    """The result, and three orders of gradients."""
    found = [function(*(built(layout, *parts) for parts in zip(indices, leaves, strict=False)), leaves[2]).to_dense()]
    for _ in range(3):
        loss = sum(each.sin().sum() for each in found[-3:])
        found += torch.autograd.grad(loss, leaves, create_graph=True, allow_unused=True, materialize_grads=True)
    return found


@pytest.mark.parametrize("layout", ["coo", "csr"])
@pytest.mark.parametrize("name", CASES)
def test_an_op_to_the_third_derivative(remote, name, layout):
    leaves = [torch.randn(shape, dtype=torch.float64).div(2).requires_grad_() for shape in (6, 4, (4, 3))]
    found = derivatives(CASES[name][0], layout, *remote.put((INDICES, leaves)))
    torch.testing.assert_close(
        remote.get(found), derivatives(CASES[name][-1], "dense", INDICES, leaves), rtol=1e-4, atol=1e-4
    )


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_a_sparse_parameter_gets_a_gradient_on_its_pattern_and_trains(remote, layout):
    weight = nn.Parameter(torch.tensor([[1.0, 0], [2, 3]]).to_sparse(layout=layout).to(remote.device))
    x = remote.put(torch.tensor([[1.0], [10]]))
    for _ in range(2):
        (weight @ x + weight @ x).sum().backward()
    assert weight.grad.layout is layout and weight.grad.to_dense().tolist() == [[4, 0], [4, 40]]
    torch.optim.SGD([weight], 0.25).step()
    assert remote.get(weight).layout is layout and weight.values().tolist() == [0, 1, -7]


def test_the_parts_are_listed_as_they_were_given(remote):
    x = torch.sparse_coo_tensor([[2, 0, 2], [1, 1, 1]], [1.0, 2, 3], (3, 2))
    for moved in (
        remote.put(x),
        x.to(remote.device),
        torch.sparse_coo_tensor(x._indices(), x._values(), device=remote.device),
    ):
        assert (moved.is_sparse, moved._nnz(), moved.sparse_dim(), moved.dense_dim()) == (True, 3, 2, 0)
        assert (moved._indices().tolist(), moved._values().tolist()) == ([[2, 0, 2], [1, 1, 1]], [1, 2, 3])
        with pytest.raises(RuntimeError, match="uncoalesced"):
            moved.values()
        assert (moved.coalesce().indices().tolist(), moved.coalesce().values().tolist()) == ([[0, 2], [1, 1]], [2, 4])
        rows = moved.to_sparse_csr()
        assert (rows.crow_indices().tolist(), rows.col_indices().tolist()) == ([0, 1, 1, 2], [1, 1])
        moved._values()[1:].mul_(2)
        assert remote.get(moved)._values().tolist() == [1, 4, 6]
        assert moved.to_dense().tolist() == [[0, 4], [0, 0], [0, 7]]


class EdgeProduct(torch.autograd.Function):
    """As graph attention layers have it: the gradient of each edge is found by the matrix's own indices."""

    @staticmethod
    def forward(ctx, indices, values, x):
        a = torch.sparse_coo_tensor(indices, values, (3, 3))
        ctx.save_for_backward(a, x)
        return a @ x

    @staticmethod
    def backward(ctx, cotangent):
        a, x = ctx.saved_tensors
        return None, (cotangent @ x.t()).view(-1)[a._indices()[0] * 3 + a._indices()[1]], a.t() @ cotangent


def test_a_custom_backward_finds_the_edges_in_their_order(alike):
    def gradients(indices, *leaves):
        return torch.autograd.grad(EdgeProduct.apply(indices, *leaves).sin().sum(), leaves)

    leaves = [torch.randn(shape, requires_grad=True) for shape in (4, (3, 2))]
    alike(gradients, torch.tensor([[2, 0, 1, 2], [0, 1, 2, 0]]), *leaves)


@pytest.mark.parametrize(
    "line", ["a * x", "a * 2", "a.abs()", "a + a", "a * a", "a.t()", "a.double()", "x.sparse_mask(a.abs())"]
)
def test_unsorted_columns_keep_their_order(remote, line):
    a = remote.put(torch.sparse_csr_tensor([0, 2, 3], [1, 0, 1], [1.0, 2, 3]))
    x = remote.put(torch.tensor([[2.0, 1], [0, 1]]))
    found, dense = eval(line), eval(line.replace("x.sparse_mask(a.abs())", "x * (a != 0)"), {"a": a.to_dense(), "x": x})
    rows, columns = ([1, 0, 1], [0, 0, 1]) if "t()" in line else ([0, 0, 1], [1, 0, 1])
    assert found.values().tolist() == dense[rows, columns].tolist()


@pytest.mark.parametrize("layout", ["coo", "csr"])
def test_a_matrix_and_its_transpose_follow_the_values_that_they_were_made_of(remote, layout):
    indices, values = remote.put((INDICES[1], torch.arange(4.0)))
    a = built(layout, indices, values)
    transposed, before = a.t(), a.to_dense()
    values.mul_(10)
    assert torch.equal(a.to_dense(), 10 * before)
    # torch's transpose of COO is a copy.
    assert torch.equal(transposed.to_dense(), (1 if layout == "coo" else 10) * before.t())


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_the_values_of_a_parameter_are_a_view_of_it(remote, layout):
    w = nn.Parameter(torch.tensor([[1.0, 0], [2, 3]]).to_sparse(layout=layout).to(remote.device))
    x = remote.put(torch.ones(2, 1, requires_grad=True))
    w.values().data.sub_(0.5)
    assert w.to_dense().tolist() == [[0.5, 0], [1.5, 2.5]]
    product = torch.sparse.mm(w, x)
    with torch.no_grad():
        w.values().mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.sum().backward()


@pytest.mark.parametrize("batch", [(), (2,)])
def test_csc_goes_there_and_back_and_has_gradients(remote, batch):
    dense = torch.tensor([[0.0, 1, 2], [3, 0, 4]]).expand(*batch, 2, 3)
    a = dense.to_sparse_csc()
    for moved in (
        remote.put(a),
        remote.put(dense).to_sparse_csc(),
        remote.put(dense).mT.to_sparse_csr().transpose(-2, -1),
    ):
        for found in (moved, remote.get(moved)):
            parts = found.ccol_indices(), found.row_indices(), found.values()
            torch.testing.assert_close(remote.get(parts), (a.ccol_indices(), a.row_indices(), a.values()))
    values = remote.put(a.values().clone().requires_grad_())
    made = torch.sparse_csc_tensor(*remote.put((a.ccol_indices(), a.row_indices())), values, a.shape)
    (made.to_dense().square().sum() + (made * 2).values().sum()).backward()
    assert torch.equal(values.grad.cpu(), 2 * a.values() + 2)


def test_trainable_values_on_constant_indices_take_one_round_trip(remote, round_trips):
    indices, values, x = remote.put((INDICES[0].repeat(1, 2), torch.ones(12, requires_grad=True), torch.ones(4, 1)))
    for expected in (2, 1, 1):
        (gradient,) = torch.autograd.grad(torch.sparse.mm(built("coo", indices, values), x).square().sum(), values)
        assert (gradient.tolist(), round_trips()) == ([4, 8, 8, 4, 8, 8] * 2, expected)


@pytest.mark.parametrize("optimizer", [torch.optim.SGD, torch.optim.Adagrad, torch.optim.SparseAdam])
def test_an_embedding_with_sparse_gradients(alike, optimizer):
    def train(table, index):
        stepper = optimizer(table.parameters(), lr=0.1)
        for _ in range(2):
            stepper.zero_grad()
            table(index).square().sum().backward()
            assert table.weight.grad.is_sparse
            stepper.step()
        return table.weight

    alike(train, nn.Embedding(6, 3, sparse=True), torch.tensor([4, 1, 4]))


def test_torch_func_sees_through_a_constant_sparse_matrix(alike):
    alike(
        lambda a, x: torch.func.grad(lambda x: (a @ x).square().sum())(x), torch.eye(3).to_sparse(), torch.randn(3, 2)
    )


def test_a_bad_index_in_a_constructor_is_an_error(remote):
    with pytest.raises(gradwire.InvalidArgument, match="holds 4"):
        built("coo", *remote.put((INDICES[1] + 1, torch.ones(4)))).to_dense().cpu()


@pytest.mark.parametrize("dim", [0, 1, 2])
def test_log_softmax_is_finite_where_softmax_underflows(alike, dim):
    scores = torch.tensor([[[1.0, 300], [500, -400]], [[0, 0], [-300, 2]]]).to_sparse(2)
    alike(lambda x: torch.sparse.log_softmax(x, dim).to_dense(), scores)


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
def test_an_unsorted_leaf_gets_each_gradient_at_its_own_position(remote, layout):
    if layout is torch.sparse_coo:
        a = torch.sparse_coo_tensor([[1, 0, 0], [1, 1, 0]], [1.0, 2, 3])
    else:
        a = torch.sparse_compressed_tensor([0, 2, 3], [1, 0, 1], [1.0, 2, 3], layout=layout)
    moved = remote.put(a.requires_grad_())
    moved.square().sum().backward()
    assert torch.equal(moved.grad.to_dense().cpu(), 2 * a.to_dense())


@pytest.mark.parametrize("write", ["a.t().mul_(2)", "a.t().values().mul_(2)", "a.values().mul_(2)"])
def test_a_write_through_an_alias_before_backward_is_an_error_as_at_home(remote, write):
    for put in (lambda x: x, remote.put):
        a = put(torch.tensor([[1.0, 2, 0], [0, 3, 4]]).to_sparse_csr())
        product = torch.sparse.mm(a, put(torch.ones(3, 1, requires_grad=True)))
        exec(write, {"a": a})
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            product.sum().backward()
