"""What callers may pass, and what they get back."""

import gc
import itertools
import operator
import weakref

import numpy as np
import pytest
import scipy.sparse
import torch

from gradwire import Coo, Csr
from tests.ops.checks import Case
from tests.ops.operands import TORCH_FORMS, TYPES, D, Form, Operand, S
from tests.ops.results import assert_close, assert_stores, entries, layout_of
from tests.ops.table import TABLE, Sample, widened

MATRIX = np.array([[0, 2.0, 0], [-3, 4, 0]])


def numpy_views(x, folder):
    np.save(folder / "x.npy", x)
    unaligned = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    fields = np.zeros(x.shape, [("flag", "u1"), ("value", x.dtype)])
    unaligned[...] = fields["value"] = x
    swapped = x.astype(x.dtype.newbyteorder(">"))
    broadcast = np.broadcast_to(x[0], x.shape)
    return [
        x.T,
        x[::-1, ::2],
        broadcast,
        swapped,
        swapped.T,
        unaligned,
        fields["value"],
        np.load(folder / "x.npy", "r"),
    ]


# The larger size does not fit in a header, so it goes as chunks.
@pytest.mark.parametrize("rows", [3, 30_000])
def test_any_numpy_view_gives_what_its_copy_gives(remote, tmp_path, rows):
    for dtype in (np.int32, np.complex64):
        for view in numpy_views(np.arange(rows * 5).reshape(rows, 5).astype(dtype), tmp_path):
            before = view.copy()
            found = remote.neg(view)
            assert type(found) is np.ndarray and found.dtype == dtype
            assert np.array_equal(found, -before) and np.array_equal(view, before)


@pytest.mark.parametrize("rows", [3, 30_000])
def test_any_torch_view_gives_what_its_copy_gives(remote, rows):
    x = torch.randn(rows, 4, dtype=torch.complex64, requires_grad=True)
    for view in (x.T, x[1:, ::2], x[0].expand(rows, 4), x.conj(), x.mH, x.conj().imag, x.imag, x[1, 2], x[:0]):
        found, expected = remote.mul(view, view), view * view
        assert_close(found, expected)
        cotangent = torch.randn_like(expected).conj()
        assert_close(*(torch.autograd.grad(y, x, cotangent, retain_graph=True)[0] for y in (found, expected)))


def test_parts_of_a_sparse_tensor_may_be_views(remote):
    indices = np.array([[1, 0], [0, 1], [1, 1]], ">i4").T
    assert_close(remote.abs(Coo(indices, np.array([4, 2, -3], ">f8")[::-1], (2, 3))), abs(MATRIX))
    csr = Csr(np.array([0, 1, 3], ">i8"), np.array([1, 0, 1], ">i4"), np.array([2, -3, 4], ">f4"), (2, 3))
    assert_close(remote.abs(csr), abs(MATRIX))
    assert_close(csr.to_dense().astype("f4"), MATRIX)
    values = torch.tensor([1 + 2j, 3j])
    assert_close(remote.neg(Coo([[1, 0]], values.conj())), torch.tensor([3j, -1 + 2j]))
    assert_close(remote.neg(torch.sparse_coo_tensor([[1, 0]], values.conj())), torch.tensor([3j, -1 + 2j]))


def test_numbers_and_lists_are_numpy_operands(remote):
    for x in (-2.0, np.float32(-2), np.array(-2.0)):
        found = remote.abs(x)
        assert (found.shape, found.item(), found.dtype) == ((), 2, np.asarray(x).dtype)
    assert remote.add([1, 2], 3).tolist() == [4, 5]


def test_numpy_bfloat16(remote):
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    x = np.array([1.5, -2], bfloat16)
    found, pullback = remote.vjp(remote.abs, x)
    assert (found.dtype, found.tolist(), pullback(np.ones(2))[0].tolist()) == (bfloat16, [1.5, 2], [1, -1])
    assert remote.abs(Coo([[1, 1]], x)).to_dense().tolist() == [0, 0.5]
    assert remote.mul(x, torch.ones(2, dtype=torch.bfloat16)).tolist() == [1.5, -2]


@pytest.mark.parametrize("family", ["array", "matrix"])
@pytest.mark.parametrize("name", ["coo", "csr", "csc", "bsr", "dia", "dok", "lil"])
def test_every_scipy_format(remote, name, family):
    found = remote.abs(getattr(scipy.sparse, f"{name}_{family}")(MATRIX))
    assert layout_of(found) == f"{name if name in ('coo', 'csc') else 'csr'}_{family}"
    assert_close(found, abs(MATRIX))


def test_the_first_sparse_operand_and_any_torch_one_decide_the_kind(remote):
    tensor, matrix = torch.tensor(MATRIX), scipy.sparse.csr_array(MATRIX)
    container = Coo(np.argwhere(MATRIX).T, MATRIX[MATRIX != 0], MATRIX.shape)
    for x, y, layout, library in [
        (MATRIX, tensor, "dense", torch.Tensor),
        (matrix, tensor, "sparse_csr", torch.Tensor),
        (MATRIX, tensor.to_sparse(), "sparse_coo", torch.Tensor),
        (matrix, container, "csr_array", np.ndarray),
        (container, matrix, "Coo", np.ndarray),
        (container, tensor.to_sparse_csr(), "Coo", torch.Tensor),
        (remote.pin(matrix), MATRIX, "csr_array", np.ndarray),
    ]:
        found = remote.mul(x, y)
        assert layout_of(found) == layout
        assert isinstance(found.values if layout == "Coo" else found.data, library)
        assert_close(found, MATRIX * MATRIX)
    assert isinstance(remote.to_sparse(MATRIX), Coo) and isinstance(remote.to_sparse_csr(MATRIX), Csr)
    assert isinstance(remote.hspmm(matrix, MATRIX.T), Coo)


def test_the_transpose_of_csr_trains_the_csr(remote):
    a = torch.tensor(MATRIX).to_sparse_csr().requires_grad_()
    remote.sparse.mm(a.t(), torch.tensor([[1.0], [10]])).sum().backward()
    assert_close(a.grad, np.array([[0, 1, 0], [10, 10, 0]]))
    transposed = a.t()
    (remote.sum(a) + remote.sum(transposed) + remote.sum(transposed)).backward()
    assert_close(a.grad, np.array([[0, 4, 0], [13, 13, 0]]))


def test_a_transpose_used_twice_has_second_derivatives_and_is_then_freed(remote):
    a = torch.tensor(MATRIX).to_sparse_csr().requires_grad_()
    transposed = a.t()
    (slope,) = torch.autograd.grad(remote.sum(remote.mul(transposed, transposed)), transposed, create_graph=True)
    remote.sum(slope).backward()
    assert_close(a.grad, 2 * (MATRIX != 0))
    alive = weakref.ref(a)
    del a, transposed, slope
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("name", ["coo-uncoalesced", "csr", "csc"])
@pytest.mark.parametrize("shape", [(3, 4), (2, 3, 4)])
def test_sparse_gradients_accumulate(remote, name, shape):
    x = Operand(np.random.default_rng(0), S(*shape), TORCH_FORMS[name], torch.float64)
    x.given.requires_grad_()
    for _ in range(2):
        (remote.sum(x.given) + remote.sum(remote.mul(x.given, 2))).backward()
    assert_close(x.given.grad.to_dense(), 6 * x.stored)


def test_csr_with_two_batch_dims_is_refused_with_the_conversion(remote):
    with pytest.raises(ValueError, match="to_sparse_coo"):
        remote.abs(torch.ones(2, 2, 2, 2).to_sparse_csr())


def test_six_sparse_and_two_dense_dims(remote):
    shape = (2, 3, 1, 2, 2, 3, 2, 3)
    x, form = S(*shape, density=0.2), Form("torch", "coo", messy=True, dense_dims=2)
    for name, sample in [
        ("tanh", Sample(x)),
        ("add", Sample(x, x)),
        ("mul", Sample(x, x)),
        ("mul", Sample(x, D(2, 1, 3, 1, 3))),
        ("sum", Sample(x, [1, 4, 7])),
        ("norm", Sample(x)),
        ("to_dense", Sample(x)),
        ("to_sparse", Sample(x, 3)),
        ("sparse_mask", Sample(D(*shape), x)),
        ("sparse.values", Sample(x)),
        *(("transpose", Sample(x, *dims)) for dims in [(0, 5), (6, 7), (1, 6), (7, 3)]),
        *(("sparse.softmax", Sample(x, dim)) for dim in (1, 7)),
    ]:
        Case(TABLE[name], sample, form, torch.float64).check(remote)


def test_sparse_dims_of_results(remote):
    full = torch.ones(2, 3)
    hybrid = remote.hspmm(full.to_sparse(), full.T)
    results = (hybrid, remote.neg(hybrid), remote.to_sparse(hybrid), remote.to_sparse(full, 1), remote.to_sparse(full))
    assert [x.sparse_dim() for x in results] == [1, 1, 1, 1, 2]


def test_a_coalesced_flag_is_not_trusted(remote):
    x = torch.sparse_coo_tensor([[2, 0, 0]], [4.0, 5, -8], (3,), is_coalesced=True)
    assert_close(remote.abs(x), np.array([3, 0, 4]))


def test_stored_zeros_stay(remote):
    x = torch.tensor(MATRIX).to_sparse()
    for result in (remote.sub(x, x), remote.mul(x, 0), remote.relu(x), remote.to_sparse_csr(remote.mul(x, 0))):
        assert_stores(result, MATRIX != 0)


def test_duplicates_may_cancel(remote):
    assert remote.is_nonzero(Coo([[0, 0]], [2.0, -2.0])) is False
    assert remote.is_nonzero(Coo([[0, 0]], [2.0, -1.0])) is True


def test_types_promote_as_in_torch(remote):
    @remote.fuse
    def everything(x, others):
        return [(x + y, remote.sparse.mm(remote.to_sparse(x), y), x * y[0, 0]) for y in others]

    tensors = [torch.tensor([[1, 0], [2, 3]]).to(dtype) for dtype in TYPES]
    for x in tensors:
        for y, results in zip(tensors, everything(x, tensors), strict=True):
            a, b = (z.to(widened(z.dtype)) for z in (x, y))
            types = [torch.result_type(a, b), torch.result_type(a, b), torch.result_type(a, b[0, 0])]
            # Half types have no complex partner here.
            types = [torch.complex64 if "complex32" in str(dtype) else dtype for dtype in types]
            assert [result.dtype for result in results] == types, (x.dtype, y.dtype)
            a, b = a.to(torch.complex128), b.to(torch.complex128)
            for result, expected in zip(results, (a + b, a @ b, a * b[0, 0]), strict=True):
                assert_close(result, expected if result.is_complex() else expected.real)


def test_numbers_promote_as_in_torch(remote):
    numbers = (True, 2, 0.5, 1j)
    for dtype in (torch.bool, torch.int8, torch.uint16, torch.float16, torch.float64, torch.complex64):
        results = remote.fuse(lambda x: [x * number for number in numbers])(torch.ones(2, dtype=dtype))
        types = [torch.result_type(torch.ones(2, dtype=widened(dtype)), number) for number in numbers]
        assert [x.dtype for x in results] == [torch.complex64 if x == torch.complex32 else x for x in types]


def test_gradients_of_mixed_types_have_their_operands_types(remote):
    for first, second in itertools.permutations((torch.float16, torch.float64, torch.complex64), 2):
        for ours, theirs in ((remote.sparse.mm, operator.matmul), (remote.mul, operator.mul)):
            x, y = torch.randn(3, 3, dtype=first), torch.randn(3, 3, dtype=second, requires_grad=True)
            sparse = x.to_sparse().requires_grad_()
            result = ours(sparse, y)
            cotangent = torch.randn(3, 3, dtype=result.dtype)
            reference = theirs(x.requires_grad_().to(result.dtype), y.to(result.dtype))
            found = torch.autograd.grad(result, (sparse, y), cotangent)
            for gradient, expected in zip(found, torch.autograd.grad(reference, (x, y), cotangent), strict=True):
                assert gradient.dtype == expected.dtype
                assert_close(gradient, expected, torch.float16 if gradient.dtype == torch.float16 else torch.float32)


def test_integers_keep_every_bit(remote):
    large = 2**53 + 1
    a = Coo([[0], [0]], [large])
    assert remote.sum(a) == large
    assert remote.sparse.mm(a, np.array([[3]])).item() == 3 * large
    assert remote.sparse.mm(a, Coo([[0], [0]], [3])).values.item() == 3 * large
    assert remote.add(np.array([65535], np.uint16), np.array([65535], np.uint16)).tolist() == [131070]
    assert remote.eq(np.array([44], np.int8), 300).tolist() == [False]


def test_half_types_add_up_in_single_precision(remote):
    many = Coo(torch.zeros(1, 4096, dtype=torch.int64), torch.ones(4096, dtype=torch.bfloat16))
    assert remote.to_dense(many).tolist() == many.to_dense().tolist() == [4096]
    assert Coo(many.indices.numpy(), np.ones(4096, np.float16)).to_dense().tolist() == [4096]


@pytest.mark.parametrize("size", [0, 3, 100_000])
def test_results_own_their_memory(remote, size):
    x = torch.ones(size)
    for result in (remote.to_dense(x), remote.conj(x), remote.fuse(lambda x: x)(x)):
        result += 1
        assert result.resize_(2 * size + 1).shape == (2 * size + 1,)
    assert x.tolist() == [1] * size and x.resize_(size + 1).shape == (size + 1,)
    result = remote.to_dense(np.ones(size))
    assert result.flags.writeable and result.flags.owndata
    result.resize(size + 1, refcheck=False)


def test_sparse_results_share_nothing_with_their_operands(remote):
    for x in (Coo([[0, 1]], [1.0, 2]), Coo(torch.tensor([[0, 1]]), torch.tensor([1.0, 2]))):
        result = remote.coalesce(x)
        result.indices[...] = result.values[...] = 0
        assert x.to_dense().tolist() == [1, 2]
    x = torch.tensor(MATRIX).to_sparse()
    result = remote.coalesce(x)
    result.values().zero_()
    assert result.sparse_resize_((4, 4), 2, 0).shape == (4, 4)
    assert_close(x, MATRIX)


def test_a_result_may_be_edited_in_place_before_backward(remote):
    x = torch.tensor([1.0, -2], requires_grad=True)
    remote.abs(x).mul_(3).sum().backward()
    assert x.grad.tolist() == [3, -3]


def test_containers():
    x = Coo([[0, 2, 2]], [[1.0, 2], [3, 4], [5, 6]])
    assert (x.shape, x.nnz, x.to_dense().tolist()) == ((3, 2), 3, [[1, 2], [0, 0], [8, 10]])
    for holder, shape in itertools.product((Coo, Csr), ((2, 3), (2, 0, 3))):
        assert holder.zeros(shape).nnz == 0
        assert np.array_equal(holder.zeros(shape).to_dense(), np.zeros(shape, np.float32))
        assert holder.zeros(shape, torch.int8).to_dense().dtype == torch.int8


def test_edge_weights_train_with_adam(remote):
    weights = torch.nn.Parameter(torch.zeros(3))
    graph, optimizer = Coo([[1, 0, 1], [0, 1, 0]], weights), torch.optim.Adam([weights], lr=0.5)
    remote.sparse.mm(graph, torch.tensor([1.0, -1])).sum().backward()
    optimizer.step()
    assert weights.grad.tolist() == [1, -1, 1]
    assert entries(remote.coalesce(graph))[1].tolist() == pytest.approx([0.5, -1])
