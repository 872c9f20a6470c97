"""`fuse`, `value_and_grad` and `vjp` on Arrays."""

import numpy as np
import pytest
import scipy.sparse

import gradwire
from gradwire import Array, InvalidArgument

pytestmark = pytest.mark.usefixtures("no_checkpoints")
X = np.array([1.0, 2, 3])


@pytest.mark.parametrize("columns", [4, 2_000])
def test_a_step_of_descent_is_one_small_round_trip(relay, relayed, columns):
    random = np.random.default_rng(0)
    a, b, expected = random.normal(size=(30, 100)), random.normal(size=(30, columns)), np.zeros((100, columns))
    features, targets, w = relayed.put((a, b, expected))

    def fit(w):
        return ((features @ w - targets) ** 2).mean()

    relayed.sync()
    for step in range(8):
        traffic = relay.count()
        loss, slope = relayed.value_and_grad(fit)(w)
        w -= 0.1 / (step + 1) * slope
        assert float(loss) == pytest.approx(((a @ expected - b) ** 2).mean())
        expected = expected - 0.1 / (step + 1) * 2 * a.T @ (a @ expected - b) / b.size
        assert traffic.round_trips == 1
        assert traffic.sent + traffic.received < 5_000
    np.testing.assert_allclose(relayed.get(w), expected, atol=1e-12)


def test_fuse_records_whether_arrays_are_arguments_or_closed_over(relay, relayed):
    x, local = relayed.put(X), X.copy()

    def scale(first, second):
        return first * (second * 2)

    traffic = relay.count()
    results = relayed.fuse(scale)(x, local), relayed.fuse(lambda y: {"y": scale(x[::-1], y)})(local)["y"]
    assert (traffic.round_trips, {type(each) for each in results}) == (0, {Array})
    assert [each.tolist() for each in results] == [[2, 8, 18], [6, 8, 6]]
    relayed.fuse(lambda first, second: second.__iadd__(first))(x, local)
    assert local.tolist() == (2 * X).tolist()


def test_vjp_records_and_holds_the_values_of_its_time(relay, relayed):
    x, traffic = relayed.put(X), relay.count()
    (cubes, total), pullback = relayed.vjp(lambda x, y: (x**3, (x * y).sum()), x, 2.0)
    x *= 0
    gradients = pullback((np.array([1, 0, 1]), total)), pullback((None, None))
    assert traffic.round_trips == 0
    assert cubes.tolist() == [1, 8, 27]
    assert [[each.tolist() for each in pair] for pair in gradients] == [[[27, 24, 51], 72], [[0, 0, 0], 0]]


@pytest.mark.parametrize("is_computed", [False, True])
def test_a_sparse_array_gets_a_sparse_gradient(client, is_computed):
    a = client.put(scipy.sparse.coo_array(([1.0, 2, 3], ([1, 0, 1], [0, 2, 0])), shape=(2, 3)))
    a = client.add(a, client.mul(a, 0)) if is_computed else a
    gradient = client.get(client.value_and_grad(lambda a: ((a @ X) ** 2).sum())(a)[1])
    assert (type(gradient), gradient.nnz) == (scipy.sparse.coo_array, 2)
    assert gradient.toarray().tolist() == [[0, 0, 36], [8, 0, 0]]


def test_writes_and_nesting_are_differentiated(client):
    def loss(x):
        x[1:] *= x[:-1]
        return (x**2).sum()

    def slope(x):
        return client.value_and_grad(loss)(x)[1].sum()

    x = client.put(X)
    assert client.value_and_grad(loss)(x)[1].tolist() == [10, 40, 24]
    assert client.value_and_grad(slope)(x)[1].tolist() == [18, 52, 32]
    assert x.tolist() == X.tolist()


def test_a_traced_function_can_neither_read_nor_write_what_is_outside(client):
    x, buffer = client.put((X, X))

    def writes(x):
        buffer[0] = x[0]

    with pytest.raises(InvalidArgument, match="cannot write to a value from outside"):
        client.value_and_grad(writes)(x)
    with pytest.raises(InvalidArgument, match="a placeholder has no data"):
        client.value_and_grad(lambda x: x.sum() * float(x[0]))(x)


def test_an_error_within_a_gradient_names_the_line_in_the_function(client):
    def loss(x):
        return client.index_select(x, 0, np.array([3])).sum()

    line = loss.__code__.co_firstlineno + 1
    for x in (client.put(X), X):
        with pytest.raises(InvalidArgument, match=rf'index holds 3.*test_gradients.py", line {line}$'):
            float(client.value_and_grad(loss)(x)[0])


def test_a_copy_made_in_a_traced_function_can_be_written_to(client):
    x, constant = client.put((X, X))

    def loss(x):
        mixed = constant.copy()
        mixed[0] = x[2]
        return (mixed**2).sum()

    assert client.value_and_grad(loss)(x)[1].tolist() == [0, 0, 6]


def test_a_gradient_on_the_union_is_refused(client):
    x, y = client.put((scipy.sparse.eye_array(2), scipy.sparse.coo_array(np.ones((2, 2)))))
    with pytest.raises(InvalidArgument, match="gradient on the union"):
        client.value_and_grad(lambda x: client.sum(client.mul(x, y, union=True)))(x)


def test_a_sparse_gradient_can_be_taken_within_a_traced_function(client):
    listed = gradwire.Coo([[1, 0, 1]], np.array([1.0, 2, 2]))
    slope = client.fuse(lambda a: client.value_and_grad(lambda b: client.sum(client.pow(b, 2)))(a)[1])(listed)
    assert client.to_dense(slope).tolist() == [4, 6]


def test_the_gradient_of_a_matrix_that_was_put_unsorted_is_at_its_own_positions(remote):
    a = scipy.sparse.coo_array(([1.0, 2, 3], ([1, 0, 0], [1, 1, 0])))
    _, gradient = remote.value_and_grad(lambda a: a.multiply(a).sum())(remote.put(a))
    assert remote.get(gradient).toarray().tolist() == (2 * a).toarray().tolist()
