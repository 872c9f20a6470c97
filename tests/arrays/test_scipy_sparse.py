"""`gradwire.scipy.sparse` and the names of a sparse Array: costs, gradients, refusals, and users' jobs."""

from itertools import product

import numpy as np
import pytest
import scipy.sparse

import gradwire
import gradwire.scipy.sparse as sp
from tests.arrays.compare import assert_same

DENSE = np.array([[4.0, 0, 1], [0, 0, -2], [3, 5, 0]])
ROWS, COLUMNS, VALUES = np.array([2, 0, 1, 0, 2]), np.array([1, 0, 2, 0, 2]), np.array([1.0, -2, 3, 4, 0.5])


def spent(remote, work):
    before = remote.stats()
    work()
    remote.sync()
    return {name: total - before[name] for name, total in remote.stats().items()}


def dense(x):
    return x.toarray() if sp.issparse(x) else x


def unsorted():
    return scipy.sparse.csr_array(([1.0, 2, 3, 4], [2, 0, 1, 0], [0, 2, 2, 4]), (3, 3))


def test_a_sparse_array_has_scipys_names(remote):
    local = scipy.sparse.csr_array(DENSE)
    a, names = remote.put(local), [name for name in dir(local) if not name.startswith("_")]
    lacking = {name for name in names if not hasattr(a, name)}
    assert lacking <= {"maxprint", "tobsr", "todia", "todok"} and len(names) - len(lacking) >= 65


def test_other_values_do_not_seem_to_have_them(remote):
    x, a = remote.put((DENSE, scipy.sparse.csr_array(DENSE)))
    assert not any(hasattr(x, name) for name in ("data", "coords", "indices", "format", "sin", "setdiag", "maximum"))
    assert not hasattr(a, "row") and not hasattr(a, "getrow") and not hasattr(a.tocoo(), "indptr")


def test_classes(remote):
    a = sp.csr_array(remote.put(DENSE))
    assert isinstance(a, gradwire.Array) and sp.issparse(a) and not sp.issparse(a.toarray())
    assert isinstance(a, sp.csr_array) and isinstance(a, sp.sparray) and isinstance(a.T, sp.csc_array)
    assert not isinstance(a, sp.csr_matrix | sp.spmatrix | sp.coo_array) and sp.isspmatrix_csr(sp.csr_matrix(a))
    assert type(sp.csr_array((2, 3))) is scipy.sparse.csr_array and isinstance(sp.eye_array(2).tocsr(), sp.csr_array)


@pytest.mark.parametrize("family", ["array", "matrix"])
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_the_type_of_indices(remote, family, dtype):
    index = ROWS.astype(dtype), COLUMNS.astype(dtype)
    expected = getattr(scipy.sparse, f"csr_{family}")((VALUES, index))
    assert getattr(sp, f"csr_{family}")((remote.put(VALUES), index)).indptr.dtype == expected.indptr.dtype


@pytest.mark.parametrize(
    "expression", ["s @ x", "s.dot(x)", "s * x", "m * x", "s @ a", "m * a", "s * a", "s - a", "s < x"]
)
def test_a_local_matrix_downloads_no_operand(remote, expression):
    local = {"s": scipy.sparse.csr_array(DENSE.T), "m": scipy.sparse.coo_matrix(DENSE)}
    given = {"x": DENSE + 1, "a": scipy.sparse.csc_array(DENSE)}
    found, expected = eval(expression, local | remote.put(given)), eval(expression, local | given)
    assert isinstance(found, gradwire.Array) and type(remote.get(found)) is type(expected)
    assert_same(dense(remote.get(found)), dense(expected))


def test_a_matrix_shares_the_data_that_it_was_built_from(remote):
    values, rows = remote.put((VALUES, ROWS))
    a = sp.coo_array((values, (rows, COLUMNS)))
    values *= 2
    a.data[0] = 7
    assert a.nnz == 5 and values.tolist() == [7, -4, 6, 8, 1] and a.toarray()[[0, 2], [0, 1]].tolist() == [4, 7]
    with pytest.raises(gradwire.InvalidArgument, match="copy=True"):
        rows[0] = 0
    with pytest.raises(gradwire.InvalidArgument, match="read-only"):
        a.row[0] = 0
    del a
    rows[0] = 0


@pytest.mark.parametrize("change", ["sum", "sum_duplicates", "eliminate_zeros"])
@pytest.mark.parametrize("copy", [False, True])
@pytest.mark.parametrize("kind", ["csr_array", "csc_matrix"])
def test_local_index_arrays_are_rearranged_along_with_the_data(remote, kind, copy, change):
    def program(module, data):
        indices, indptr = np.array([2, 0, 0, 1, 0], np.int32), np.array([0, 3, 3, 5], np.int32)
        a = getattr(module, kind)((data, indices, indptr), shape=(3, 3), copy=copy)
        if change == "eliminate_zeros":
            a.sum_duplicates()
        getattr(a, change)()
        arrays = data[: indptr[-1]], indices[: indptr[-1]], indptr
        return [*arrays, getattr(module, kind)(arrays, shape=(3, 3)).toarray()]

    values = np.array([1.0, 2, 3, 0, 5])
    found, expected = remote.get(program(sp, remote.put(values))), program(scipy.sparse, values.copy())
    assert [x.tolist() for x in found] == [x.tolist() for x in expected]


def test_local_index_arrays_that_cannot_be_rearranged_are_refused(remote):
    indices, indptr = np.array([1, 0], np.int32), np.array([0, 2], np.int32)

    def total(data, copy):
        return sp.csr_array((data * 2, indices, indptr), shape=(1, 2), copy=copy).sum()

    with pytest.raises(gradwire.InvalidArgument, match="copy=True"):
        remote.value_and_grad(lambda data: total(data, False))(np.ones(2))
    assert remote.value_and_grad(lambda data: total(data, True))(np.ones(2))[0] == 4 and indices.tolist() == [1, 0]
    indices.flags.writeable = False
    with pytest.raises(gradwire.InvalidArgument, match="read-only"):
        total(remote.put(np.ones(2)), False)


@pytest.mark.parametrize(
    "line",
    [
        "a = a[:2]",
        "a = a[:, [0, 2]]",
        "a = a[[0, 2], [0, 1]]",
        "a = a.diagonal()",
        "a = sp.triu(a)",
        "a.resize(4, 4)",
        "a[1, 1] = 3",
        "a.setdiag(2, 1)",
    ],
)
@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
def test_picking_complex_entries_is_exact_or_refused(remote, line):
    def run(a):
        exec(line, globals(), names := {"a": a})
        return dense(remote.get(names["a"]))

    local = scipy.sparse.csr_array(DENSE * (1 + 2j))
    assert_same(run(remote.put(local)), run(local.copy()))
    local.data[0] = complex(np.inf, 2)
    with pytest.raises(gradwire.InvalidArgument, match="none may be infinite"):
        run(remote.put(local))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("sp.csr_array(x, maxprint=3)", "maxprint"),
        ("sp.hstack([a, a], format='bsr')", "format 'bsr'"),
        ("sp.hstack([a, a[:2]])", "rows"),
        ("sp.coo_array((x[0], ([0, 1, 5], [0, 0, 0])), shape=(3, 3))", "out of range"),
        ("sp.coo_array((x[0], ([0, 1], [0, 0])))", "make no array"),
        ("sp.csr_array((x[0], x[0].astype(int), [0, 1, 2, 3]), shape=(3, 3)).check_format()", "out of range"),
        ("sp.diags(x[0]).data", "tocsr"),
        ("sp.save_npz('unused.npz', a)", "does not run on the server"),
        ("(sp.coo_array((x[0], ([0, 0, 1], [1, 1, 0]))) * 2).data", "sum_duplicates"),
        ("a.data = x[0]", "stores 5 entries"),
        ("np.dot(a, a)", "a @ b"),
        ("import pickle; pickle.loads(pickle.dumps(put(unsorted()))).data", "sum_duplicates"),
        ("np.argmax(sp.diags(x[0]))", "tocsr"),
        ("put(scipy.sparse.dia_array(DENSE)).nnz", "tocsr"),
        ("b = sp.spdiags(x, [0, 1, 2]); x[0] = 1", "write to a copy"),
        ("sp.kron(put(unsorted()), np.ones((2, 2)))", "sum_duplicates"),
        ("put(scipy.sparse.kron(unsorted(), np.ones((2, 2)))).tocsr().indices", "sum_duplicates"),
        ("sp.hstack([a, put(scipy.sparse.coo_array((VALUES, (ROWS, COLUMNS))))], dtype=bool)", "sum_duplicates"),
    ],
)
def test_refusals(remote, line, message):
    with pytest.raises(gradwire.InvalidArgument, match=message):
        exec(
            line, globals(), {"put": remote.put, "x": remote.put(DENSE), "a": remote.put(scipy.sparse.csr_array(DENSE))}
        )


def test_a_huge_matrix_costs_what_its_entries_do(remote):
    def work(sp, values):
        side = 10**9
        a = sp.coo_array((values, (ROWS * 10**8, COLUMNS * 10**7)), shape=(side, side))
        a.sum_duplicates()
        a.data[a.data < 1] = 0
        a.eliminate_zeros()
        b = sp.triu(sp.hstack([a.log1p(), a.T]).reshape(2 * side, side), -side)
        return *sp.kron(b, np.ones((1, 2)), "coo").nonzero(), b.data, a.max(), a.argmax(), a.count_nonzero()

    assert_same(remote.get(work(sp, remote.put(VALUES))), work(scipy.sparse, VALUES))


@pytest.mark.parametrize("where", ["local", "put"])
def test_index_arrays_go_once(remote, where):
    index = tuple(np.random.default_rng(0).integers(100, size=(2, 20_000)))
    index, values = remote.put(index) if where == "put" else index, remote.put(np.ones(20_000))

    def turn():
        a = sp.coo_array((values * 2, index), shape=(100, 100)).tocsr()
        assert a.data.sum() == 40_000

    turn(), turn()
    cost = spent(remote, turn)
    assert cost["bytes_sent"] < 5_000 and cost["round_trips"] <= 2


def test_a_loop_that_writes_to_the_data(remote):
    """Its later turns are recorded from a recipe."""
    a = remote.put(scipy.sparse.csc_array(DENSE))
    data, transposed = a.data, a.T
    for _ in range(6):
        data *= 2
    assert_same(remote.get(transposed).toarray(), DENSE.T * 64)


def test_a_failed_write_to_the_data_is_not_applied(remote):
    a = remote.put(scipy.sparse.csr_array(DENSE))
    data = a.data
    data[remote.put(np.array([9]))] = 1
    with pytest.raises(gradwire.InvalidArgument, match="out of range"):
        remote.get(a)
    data *= 2
    assert_same(remote.get(a).toarray(), DENSE * 2)


def test_kept_index_arrays_outlive_the_server(client, own_server):
    index = tuple(np.random.default_rng(0).integers(20, size=(2, 1_000)))
    for value in (1.0, 2.0):
        assert sp.csr_array((client.put(np.full(1_000, value)), index)).sum() == 1_000 * value
        own_server.restart()


def with_boundary(a):
    a = a.tolil()
    a[[1], :] = 0
    a[1, 1] = 1
    return a.tocsr()


def with_data(a, v):
    a = a.copy()
    a.data *= v
    a.setdiag(v[:2] ** 2, 1)
    return a


DIFFERENTIABLE = """
sp.csr_array((v, (i, j)), shape=(3, 3)); sp.csc_matrix((v, (i, j))).data; sp.coo_array((v, (i, j))).data * v
sp.csr_array((v, a.indices, a.indptr), shape=a.shape).data; sp.csc_array((v, j, p), shape=(3, 3)); with_data(a, v)
sp.diags_array([v[:3], v[3:]], offsets=[0, 1]) @ a; sp.hstack([a * v[:3] + a.T, sp.diags(v[:3])])
sp.block_array([[a * v[0], None], [a, a]]); sp.kronsum(a * v[1], a); sp.triu(sp.csr_array((v, (i, j))))
with_boundary(sp.csr_array((v, (i, j)))); sp.csr_array((v, (i, j))).max(axis=1); (a * v[2]).reshape(1, 9).sin()
(sp.csr_array((v, (i, j))) + a)[np.ix_([0, 2], [0, 2])]; sp.kron(v.reshape(1, 5), a)
sp.csr_array((v, (i, j))).maximum(0); sp.kron(a, sp.diags(v)); (a * v[0] + a.T).data; (a @ sp.diags(v[:3])).max(axis=0)
sp.kron(a * v[1] + a.T, a); (a * v[1] + a.T).maximum(a @ a)
(a.T + a * v[2]).reshape(1, 9); (a * v[1] + a.T).sign() * v[0]
"""
DIFFERENTIABLE = [x.strip() for row in DIFFERENTIABLE.strip().splitlines() for x in row.split(";")]
MASKED = [
    "(a * v[0])[v[:3] > 0][:, v[2:] > 1]",
    "sp.csr_array((v, (i + (v > 0), j))).data",
    "(a * v[2])[a > v.min() ** 2 / 2]",
]


@pytest.mark.parametrize(("line", "where"), [*product(DIFFERENTIABLE, ("local", "put")), *product(MASKED, ["put"])])
def test_within_traced_functions(remote, line, where):
    """The gradient against central differences of SciPy's own results."""
    local = {"a": scipy.sparse.csr_array(DENSE), "i": ROWS, "j": COLUMNS, "p": np.array([0, 2, 3, 5])}

    def loss(sp, v, a, **index):
        found = dense(eval(line, globals(), {"sp": sp, "v": v, "a": a, **index}))
        return np.sum(np.sin(np.multiply(found, np.arange(1, found.size + 1).reshape(found.shape) / 7)))

    def expected(v):
        return loss(scipy.sparse, v, **local)

    given = remote.put(local) if where == "put" else local
    a, index = given["a"], {name: given[name] for name in "ijp"}
    value, gradient = remote.get(remote.value_and_grad(lambda v, a: loss(sp, v, a, **index))(VALUES, a))
    differences = [(expected(VALUES + step) - expected(VALUES - step)) / 2e-6 for step in 1e-6 * np.eye(5)]
    np.testing.assert_allclose(gradient, differences, atol=1e-6)
    assert_same(value, expected(VALUES))
    assert_same(remote.get(remote.fuse(lambda v, a: loss(sp, v, a, **index))(VALUES, a)), expected(VALUES))


def test_within_a_captured_function(remote):
    def step(sp, a, v):
        a.data *= 1.5
        return (sp.csr_array((v, (ROWS, COLUMNS))) + a) @ v[:3]

    local, a = scipy.sparse.csr_array(DENSE), remote.put(scipy.sparse.csr_array(DENSE))
    captured = remote.capture(lambda v: step(sp, a, v))
    for turn in range(6):
        data = a.data if turn == 4 else None
        assert_same(remote.get(captured(remote.put(VALUES + turn))), step(scipy.sparse, local, VALUES + turn))
        assert_same(remote.get(a.data if data is None else data), local.data)


def test_counts_within_a_traced_function_take_the_round_trips_of_those_outside(remote, no_checkpoints):
    def loss(v, a):
        total = a * v[0] + a.T
        return total.data.mean() + total[a.diagonal() > 0].max()

    def round_trips(function):
        a = remote.put(scipy.sparse.csr_array(DENSE))
        return spent(remote, lambda: remote.get(function(remote.put(VALUES), a)))["round_trips"]

    assert round_trips(remote.value_and_grad(loss)) == round_trips(loss)


@pytest.mark.parametrize("line", ["b.data", "b.nnz", "b.T.indices", "sp.hstack([b, a]).data", "b.min(explicit=True)"])
def test_zeros_kept_for_a_gradient_are_not_shown_as_entries(remote, line):
    def loss(sp, v, a, eliminates=True):
        b = a * v[0] - a.T
        if eliminates:
            b.eliminate_zeros()
        return v.sum() * np.mean(eval(line))

    local = scipy.sparse.csr_array(DENSE)
    with pytest.raises(gradwire.InvalidArgument, match="eliminate_zeros"):
        remote.value_and_grad(lambda v, a: loss(sp, v, a, False))(VALUES, local)
    assert_same(remote.value_and_grad(lambda v, a: loss(sp, v, a))(VALUES, local)[0], loss(scipy.sparse, VALUES, local))


def test_a_scan_counts_only_what_no_turn_changes(remote):
    a, x = remote.put((scipy.sparse.csr_array(DENSE), VALUES))
    total, _ = remote.scan(lambda total, item: (total + item * (a + a.T).data.sum(), None), x[0], x)
    assert total == VALUES[0] + 2 * DENSE.sum() * VALUES.sum()
    with pytest.raises(gradwire.InvalidArgument, match="only the server will know"):
        remote.scan(lambda total, item: (total + (a * item + a.T).data.sum(), None), x[0], x)


@pytest.mark.parametrize(
    "line",
    [
        "r = a[i, 1], a[2, i], m[i, 1], m[-1, i], a.tocsc()[[True, False, True], 0], m.tolil()[i, 2]",
        "a[i, 1] = v; m[0, i[:2]] = m[2, :2]; r = a, m",
        "r = np.square(a), np.square(m)",
        "import pickle; r = pickle.loads(pickle.dumps((a.tocoo().T, m.tolil()))); r = r[0].data, r[1][[0], [0]]",
        "b = m.tolil(); r = sp.lil_matrix(b), b; b[1, 0] = 7",
        "r = u.indices, u.indptr, u.T.indices; u.sum()",
        "p = u.indices, u.indptr; u.sort_indices(); r = [sp.csr_array((u.data * 2, *p), shape=(3, 3))]",
        "r = a.indices, a.indptr; a.data[0] = 0; a.eliminate_zeros(); a.data[1] = 0; a.eliminate_zeros()",
        "r = a.indices, a.indptr; a[1, 0] = 0; a.eliminate_zeros()",
        "p = v, i, np.append(i[1::-1], [3, 3]); abs(sp.csr_array(p)); r = *p, sp.csr_array(p)",
        "r = [sp.diags(v * (v > 0)) @ (a * np.inf)]",
        "r = [sp.hstack([sp.coo_array((v, (i * 0, i * 0)))] * 2, dtype=bool)]",
    ],
)
@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
def test_as_scipy(remote, line):
    home = {"a": scipy.sparse.csr_array(DENSE), "m": scipy.sparse.csr_matrix(DENSE), "u": unsorted()}
    home |= {"i": np.array([2, 0, 1]), "v": np.array([1.0, -3, 2])}
    away = remote.put(home) | {"sp": sp, "np": np}
    exec(line, away)
    exec(line, home := home | {"sp": scipy.sparse, "np": np})
    for found, expected in zip(remote.get(away["r"]), home["r"], strict=True):
        assert sp.issparse(found) == sp.issparse(expected)
        assert_same(dense(found), dense(expected))


def boundary_conditions(sp, given):
    """A rod of linear elements, with its ends fixed in three usual ways."""
    stiffness, size = given["weights"], len(given["weights"]) + 1
    nodes = np.stack([np.arange(size - 1), np.arange(1, size)], axis=1)
    values = (stiffness[:, None, None] * np.array([[1.0, -1], [-1, 1]])).ravel()
    k = sp.coo_matrix((values, (np.repeat(nodes, 2, axis=1).ravel(), np.tile(nodes, 2).ravel()))).tocsr()
    fixed, free = [0, size - 1], np.arange(1, size - 1)
    replaced = k.tolil()
    replaced[fixed, :] = 0
    replaced[:, fixed] = 0
    for node in fixed:
        replaced[node, node] = 1
    penalised = k.copy()
    penalised[fixed, fixed] += 1e8
    constraints = sp.csr_matrix((np.ones(2), ([0, 1], fixed)), shape=(2, size))
    saddle = sp.bmat([[k, constraints.T], [constraints, None]], format="csc")
    return k[free][:, free], k[np.ix_(free, free)], replaced.tocsr(), penalised, saddle, k[:, fixed] @ np.ones(2)


def neighbour_graph(sp, given):
    points, count = given["points"], len(given["points"])
    distances = ((points[:, None] - points) ** 2).sum(-1)
    nearest = np.argsort(distances, axis=1)[:, :4]
    lengths = np.take_along_axis(distances, nearest, 1)
    w = sp.csr_array((lengths.ravel(), nearest.ravel(), np.arange(0, 4 * count + 1, 4)), shape=(count, count))
    w.data = np.exp(-w.data / w.data.mean())
    w = w.maximum(w.T)
    w.setdiag(0)
    w.eliminate_zeros()
    scale = sp.diags_array(1 / np.sqrt(w.sum(axis=1)))
    edges = sp.triu(w, 1)
    return sp.eye_array(count) - scale @ w @ scale, sp.diags(w.sum(axis=0)) - w, (w > 0.5).astype(float), edges.row


def column_scaling(sp, given):
    x = sp.csr_matrix(given["counts"])
    x = x[np.asarray(x.sum(1)).ravel() > 8][:, x.getnnz(axis=0) >= 9]
    x = x.multiply(1e4 / x.sum(1)).tocsr().log1p()
    mean = x.mean(0).A1
    variance = x.power(2).mean(0).A1 - mean**2
    x = x[:, np.sort(np.argsort(variance)[-6:])].tocsc()
    x.data /= np.repeat(x.max(0).toarray().ravel(), np.diff(x.indptr))
    np.clip(x.data, 0.8, None, out=x.data)
    return x, (x > 0.9).sum(axis=0), x.argmax(axis=1), sp.vstack([x, x[:2]])


@pytest.mark.parametrize("job", [boundary_conditions, neighbour_graph, column_scaling])
def test_idioms(remote, job):
    random = np.random.default_rng(0)
    given = {"weights": random.uniform(1, 3, 9), "points": random.normal(size=(20, 2))}
    given["counts"] = scipy.sparse.csr_array(random.poisson(0.6, (30, 20)).astype(np.float64))
    results = job(sp, remote.put(given))
    assert all(isinstance(x, gradwire.Array) for x in results)
    for number, (found, expected) in enumerate(zip(remote.get(results), job(scipy.sparse, given), strict=True)):
        assert type(found) is type(expected) and getattr(found, "nnz", 0) == getattr(expected, "nnz", 0), number
        assert_same(dense(found), dense(expected), str(number))
