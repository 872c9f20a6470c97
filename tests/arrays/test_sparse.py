"""Sparse Arrays against SciPy."""

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg

import gradwire
from tests.arrays.compare import assert_same

DENSE = np.array([[4, 0, 1, 0], [0, 0, 0, 0], [2, 0, 5, 3], [0, 7, 0, 6], [1, 0, 0, 0]])
EXPRESSIONS = """
a @ v, v @ a.T, a.T @ a, a.dot(np.ones((4, 2))), np.ones((2, 5)) @ a
a + a, a - 2 * a, a * v, a / np.float64(2), -a, abs(a), a**2, a.multiply(a)
a.power(3), np.sqrt(a), np.sin(a), a.astype(complex).conj()
a.sum(), a.sum(axis=0), a.mean(axis=1), a.toarray(), a.diagonal()
a.diagonal(1), a.diagonal(-2), a.trace(), a.tocoo().tocsr()
a[1:4], a[::-2], a[[3, -1, 3]], a[v[:2].astype(int)], a[DENSE[:, 0] > 1]
a[:, 1:3], a[1:, [2, 0]], a[2], a[2, 3], a[[0, 2], [2, 3]], a[3:3]
"""


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.parametrize("line", EXPRESSIONS.strip().splitlines(), ids=lambda line: line[:20])
def test_expressions(remote, line, dtype):
    function, given = eval(f"lambda a, v: [{line}]"), (scipy.sparse.csr_array(DENSE.astype(dtype)), np.arange(4.0))
    results = function(*remote.put(given))
    assert all(isinstance(each, gradwire.Array) for each in results)
    for number, (found, expected) in enumerate(zip(remote.get(results), function(*given), strict=True)):
        assert scipy.sparse.issparse(found) == scipy.sparse.issparse(expected), number
        assert_same(*(x.toarray() if scipy.sparse.issparse(x) else x for x in (found, expected)), str(number))


def test_rows_of_a_huge_matrix_cost_what_their_entries_do(remote):
    side = 10**9
    a = remote.put(scipy.sparse.coo_array(([1.0, 2], ([5, side - 1], [side - 1, 7])), (side, side)))
    rows = remote.get(a[[-1, 0, 5]])
    assert (rows.shape, rows.data.tolist(), rows.col.tolist(), a.nnz) == ((3, side), [2, 1], [7, side - 1], 2)


def test_a_matrix_times_a_sparse_vector(remote):
    a, b = scipy.sparse.csr_array([[1.0, 2], [0, 3]]), scipy.sparse.csr_array([4.0, 0])
    for found, expected in [
        (remote.matmul(a, b), a @ b),
        (remote.matmul(b, a), b @ a),
        (remote.get(remote.put(a) @ b), a @ b),
    ]:
        assert isinstance(found, scipy.sparse.sparray)
        assert_same(found.toarray(), expected.toarray())
    assert remote.matmul(b, b) == 16 and remote.matmul(b, np.ones(2)) == 4


@pytest.mark.parametrize("left", [[[1.0, 2], [3, 4]], [1.0, 2], (1.0, 2)])
@pytest.mark.parametrize("right", [[4.0, 0], [[4.0, 0], [1, 2]]])
def test_a_sequence_times_a_sparse_array(remote, left, right):
    right = scipy.sparse.csr_array(right)
    assert_same(remote.get(left @ remote.put(right)), left @ right)
    with pytest.raises(ValueError, match="Scalar operands"):
        2.0 @ remote.put(right)


@pytest.mark.parametrize("move", ["put", "pin"])
@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array])
def test_scipys_solvers_take_it_as_an_operator(remote, move, form):
    matrix = DENSE + 1j * DENSE[::-1]
    operator = scipy.sparse.linalg.aslinearoperator(getattr(remote, move)(form(matrix)))
    found = scipy.sparse.linalg.lsqr(operator, np.arange(5.0), atol=1e-13, btol=1e-13)[0]
    np.testing.assert_allclose(found, np.linalg.lstsq(matrix, np.arange(5.0))[0], atol=1e-9)
    np.testing.assert_allclose(operator.H @ np.eye(5), matrix.conj().T)
