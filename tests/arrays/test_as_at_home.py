"""Arrays, pins and placeholders give what the array that they stand for would, or an error."""

import collections
import operator
import pickle
import threading

import numpy as np
import pytest
import scipy.ndimage
import scipy.sparse
import torch

import gradwire
from gradwire import InvalidArgument
from tests.arrays.compare import assert_same

pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
MATRIX, VECTOR = np.array([[1.0, 3], [0, 2]]), np.array([1.0, 10])
WAYS = {
    "put": lambda remote, function, *given: remote.get(function(*remote.put(given))),
    "pin": lambda remote, function, a, *others: function(remote.pin(a), *others),
    "fuse": lambda remote, function, *given: remote.fuse(function)(*given),
    "fuse on Arrays": lambda remote, function, *given: remote.get(remote.fuse(function)(*remote.put(given))),
    "vjp": lambda remote, function, *given: remote.vjp(function, *given)[0],
}


def dense(x):
    return x.toarray() if scipy.sparse.issparse(x) else x


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("make", [scipy.sparse.csr_matrix, scipy.sparse.csc_matrix, scipy.sparse.csr_array, np.matrix])
@pytest.mark.parametrize("line", ["a / a.sum(1)", "a * v[:, None]", "v * a", "a ** 2", "a * a", "a + a.T", "a * -a"])
def test_operators_mean_what_they_do_for_that_class(remote, way, make, line):
    function = eval(f"lambda a, v: {line}")
    if (way, make, line) == ("pin", np.matrix, "v * a"):
        with pytest.raises(TypeError, match="ambiguous"):
            function(remote.pin(make(MATRIX)), VECTOR)
        return
    found, expected = WAYS[way](remote, function, make(MATRIX), VECTOR), function(make(MATRIX), VECTOR)
    assert isinstance(found, np.matrix) == isinstance(expected, np.matrix)
    assert_same(dense(found), dense(expected))


def test_rows_are_normalised(remote):
    a = remote.put(scipy.sparse.csr_matrix(MATRIX))
    assert (a / a.sum(axis=1)).toarray().tolist() == [[0.25, 0.75], [0, 1]]
    assert (a.size, (a - a).nnz, (remote.put(VECTOR) * scipy.sparse.csr_matrix(MATRIX)).tolist()) == (3, 0, [1, 23])


def test_a_function_that_has_no_rule_for_a_matrix_is_refused(remote):
    m = remote.put(np.matrix(MATRIX))
    with pytest.raises(TypeError, match=r"\.A is an ordinary array"):
        np.median(m, axis=0)
    with pytest.raises(TypeError, match="ambiguous"):
        MATRIX * m
    assert type(remote.get(pickle.loads(pickle.dumps(m)))) is np.matrix


def test_a_cancelled_entry_keeps_its_gradient(remote):
    a = scipy.sparse.csr_array(MATRIX)
    for given in (a, remote.put(a)):
        assert remote.get(remote.value_and_grad(lambda x: (x - a).sum())(given)[1]).data.tolist() == [1, 1, 1]


def test_adding_to_a_sparse_array_leaves_its_other_name_alone(remote):
    total = first = remote.put(scipy.sparse.csr_array(MATRIX))
    total += first
    transposed = first.T
    first *= 10
    assert [x.sum().item() for x in (total, first, transposed)] == [12, 60, 60]


@pytest.mark.parametrize("name", ["data", "indices", "shape", "dtype", "strides"])
def test_an_attribute_cannot_be_assigned(remote, name):
    a = scipy.sparse.csr_array(MATRIX)
    for value in (remote.put(MATRIX), remote.pin(a), *[remote.put(a)] * (name != "data")):
        with pytest.raises(AttributeError, match=f"{name} cannot be assigned"):
            setattr(value, name, VECTOR)
    with pytest.raises(AttributeError, match="cannot be assigned"):
        remote.value_and_grad(lambda w: setattr(w, name, w))(VECTOR)


def test_a_write_to_a_download_that_stands_for_the_array_is_an_error(remote):
    a = remote.put(MATRIX)
    for local in (np.asarray(a), np.ascontiguousarray(a), np.from_dlpack(a)):
        with pytest.raises(ValueError, match="read-only"):
            local[0] = 1
    with pytest.raises(ValueError, match="read-only"):
        scipy.ndimage.median_filter(MATRIX, 3, output=a)
    for copied in (np.array(a), np.asarray(a, np.float32), remote.get(a), np.asarray(a.sum())):
        copied[...] = 0
    assert a.tolist() == MATRIX.tolist()


@pytest.mark.filterwarnings("ignore:you are shuffling")
def test_numpys_shuffle_loses_no_row(remote):
    vector, rows = remote.put((np.arange(9), np.eye(9)))
    np.random.default_rng(0).shuffle(vector)
    assert vector.tolist() == np.random.default_rng(0).permutation(9).tolist()
    with pytest.raises(TypeError, match="permutation"):
        np.random.default_rng(0).shuffle(rows)
    assert rows.tolist() == np.eye(9).tolist()
    operator.setitem(rows, 0, rows[1])
    assert rows[0].tolist() == np.eye(9)[1].tolist()


def test_scalars_hash_by_value_and_arrays_not_at_all(remote):
    labels = remote.put(np.array([1, 2, 1]))
    assert len(set(labels)) == 2 and {1: "a", 2: "b"}[labels[1]] == "b"
    assert sorted(collections.Counter(labels).values()) == [1, 2]
    with pytest.raises(TypeError, match="no hash"):
        hash(labels)


SOURCES = """
a; f; a.T; a.T * 1; f + f; -f; f.copy(); np.copy(f); a.copy("F"); f.astype(np.float32); np.zeros_like(f); a[:, ::2]
np.add(a, 1, order="F"); np.ones_like(f, order="C"); a.T + a[0, :, None]; (a * 1j).imag
a[::-1]; f.T; a.reshape(4, 3, order="F")
"""
UNKNOWN_SOURCES = (
    "f + a; np.cumsum(f, 0); a[:, [2, 0]]; np.sort(f); np.einsum('ij,jk->ki', a, a.T); np.where(f > 1, f, 0)"
)
RESHAPES = ["c.reshape(-1)", "c.ravel()", "c.ravel('F')", "c.reshape(-1, order='F')", "c.flatten('F')", "c[None]"]


def written(source, reshape, a, f):
    c = eval(source)
    flat = eval(reshape)
    flat[..., 1] = 99
    return c, flat


@pytest.mark.parametrize("reshape", RESHAPES)
@pytest.mark.parametrize("way", ["put", "fuse"])
def test_a_reshape_is_a_view_just_where_it_is_at_home(remote, way, reshape):
    def given():
        a = np.arange(12.0).reshape(3, 4)
        return a, np.asfortranarray(a)

    for source in [*SOURCES.strip().replace("\n", ";").split(";"), *UNKNOWN_SOURCES.split(";")]:
        try:
            found = WAYS[way](remote, lambda a, f, source=source: written(source.strip(), reshape, a, f), *given())
        except InvalidArgument as error:
            assert source in UNKNOWN_SOURCES and ".copy() ahead of the reshape" in str(error), source
        else:
            assert_same(found, written(source.strip(), reshape, *given()), source)


def test_a_reshape_of_unknown_order_can_be_written_once_its_base_is_gone(remote):
    flat = np.cumsum(remote.put(MATRIX).T, 0).reshape(-1)
    flat[0] = 9
    assert flat.tolist() == [9, 0, 4, 2]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_powers_of_special_values(remote, dtype):
    x = np.array([-np.inf, -2, -1, -0.0, 0, 1, 2, np.inf, np.nan], dtype)
    for exponent in (-2, -1, -0.5, 0, 0.5, 1, 2, 3, 1.5, np.inf, -np.inf):
        with np.errstate(all="ignore"):
            assert_same(remote.get(remote.put(x) ** exponent), x**exponent, str(exponent))


def test_a_comparison_with_none_gives_an_array(remote):
    a = remote.put(MATRIX)
    assert_same(remote.get([a == None, a != None, a == "a"]), [MATRIX == None, MATRIX != None, MATRIX == "a"])  # noqa: E711


@pytest.mark.parametrize("line", ["1 / x", "np.log(x)", "x / x", "np.exp(x + 1000)", "np.sqrt(x - 1)", "x + np.inf"])
def test_errstate_raises_where_it_does_at_home(remote, line):
    def outcome(x):
        try:
            with np.errstate(all="raise"):
                return eval(line).tolist()
        except FloatingPointError as error:
            return str(error)

    assert outcome(remote.put(np.arange(2.0))) == outcome(np.arange(2.0))


def test_threads_that_write_under_masks_lose_nothing(remote, eager_switching):
    out, rows = remote.put(np.zeros(400)), np.arange(400)

    def work(first):
        for row in rows[first::4]:
            np.add(1, np.ones(400), out=out, where=rows == row)
            out[row : row + 1] += 1

    threads = [threading.Thread(target=work, args=(first,)) for first in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert out.tolist() == [3] * 400


ON_BOTH = """
x // n; n // 2; n % 3; x % n; n ^ n; n << 1; 2 ** n; x + n; n / n; x * 2.5; n * 2.5; x ** -0.5; -n; abs(x); x > n; x.T
x.sum(); u.sum(); u.prod(0); u.cumsum(0); u.any(); x.all(1); x.argmax(1); x.argmin(); n.clip(0.5, 3)
u.trace(); x.mean(0)
x.transpose(0, 1)
x.transpose(1, 0); x.argsort(); x.argsort(0); x.round(); x.diagonal(); x.swapaxes(0, 1); x.ravel()
x.flatten(); x[None].squeeze(); x[0].dot(x[1]); x[[1, 0], 1]; n + n[0, 0] * x.sum()
"""
ON_TORCH = "x.argsort(1, True); x.argmax(1, True); x.sum(1, True); x.squeeze(0); x.any(0, True); x[None].flatten(1)"


@pytest.mark.parametrize("make", [np.asarray, torch.from_numpy])
def test_a_placeholder_means_what_its_arguments_library_means(remote, make):
    given = (
        np.array([[2.5, 1], [-3, 4]], np.float32),
        np.array([[3, 1], [2, 5]]),
        np.array([[200, 100], [3, 2]], np.uint8),
    )
    for line in (ON_BOTH + ON_TORCH * (make is not np.asarray)).strip().replace("\n", ";").split(";"):
        function = eval(f"lambda x, n, u: {line}")
        with np.errstate(all="ignore"):
            assert_same(remote.fuse(function)(*map(make, given)), function(*map(make, given)), line)


def test_a_pin_promotes_as_its_array_does(remote):
    x, n = np.ones(2, np.float32), np.arange(2)
    for function in (lambda x: x + n, lambda x: x * np.float64(2), lambda x: n @ x, lambda x: x * 2.5):
        assert_same(function(remote.pin(x)), function(x))
    assert_same(remote.pin(MATRIX).transpose(0, 1), MATRIX)


def test_a_series_keeps_its_own_methods_under_fuse(remote):
    series = pytest.importorskip("pandas").Series([1.0, np.nan, 3])
    assert remote.fuse(lambda s: remote.mul(np.ones(1), s.mean()))(series).tolist() == [2]


def test_a_write_between_an_op_and_the_return_is_never_missed(remote):
    def function():
        y = remote.mul(w, 2.0)
        for _ in range(4):
            w.add_(1)
            remote.sync()
        return y

    for _ in range(30):
        w = remote.put(torch.ones(1))
        with pytest.raises(gradwire.InvalidArgument, match="changed in place"):
            remote.fuse(function)()
