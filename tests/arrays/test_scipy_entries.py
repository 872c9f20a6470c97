"""Random programs that read, write and assemble the entries of sparse matrices, at home and on the server.

After every line, all values so far are compared, so a write must reach just the names that it reaches in SciPy.
"""

import copy
import random
import warnings

import numpy as np
import scipy.sparse

import gradwire
import gradwire.scipy.sparse

FORMATS = ("csr", "csc", "coo")
# `a` and `b` are earlier matrices, `x` an earlier vector, and `m` a dense matrix. `C` is a class and `f` a format.
# `i`, `j` and `v` are triplets, which like `k`, `p` and `q` may be local.
READS = """
a.data; a.indices; a.indptr; a.row; a.col; a.coords; a.nnz; a.format; a.nonzero(); np.nonzero(a); a.getnnz(axis=axis)
a.count_nonzero(); a.count_nonzero(axis=axis); a.T; a.copy(); a.tocoo(); a.tocoo(copy=False); a.tocsr(); a.tocsc()
a.asformat(f, copy=True); a.tolil(); a.transpose(copy=True); a.sorted_indices(); a.getH(); a.getrow(1); a.getcol(2)
a.max(); a.min(); a.nanmax(); a.nanmin(); a.argmax(); a.argmin(); np.max(a); a.max(explicit=True); a.diagonal(k=1)
a.max(axis); a.min(axis); a.nanmax(axis); a.nanmin(axis); a.argmax(axis); a.argmin(axis); np.argmax(a, axis=axis)
a.min(axis, explicit=True); a.argmin(axis, explicit=True); a.nanmax(axis, explicit=True); a.sum(); a.sum(axis)
a > n; a < n; a >= n; a <= n; a == n; a != n; n < a; a > b; a <= b; a == b; a != b; a < m; a == m; a > v.max()
a.maximum(n); a.minimum(n); a.maximum(b); a.minimum(b); a.maximum(m); a * 2; -a; abs(a); a.multiply(m); a.power(2)
a.reshape(2, -1); a.reshape((-1, 3), order="F"); a.reshape(4, 3, copy=True); a.astype(np.float32); a.astype(bool)
a.sign(); a.sin(); np.expm1(a); a.rint(); a.floor(); np.log1p(abs(a)); a.deg2rad(); np.tanh(a); round(a); a.asfptype()
a[i]; a[np.ix_([2, 0], [1, 2])]; a[i, j]; a[a > 0]; a[1:, :2]; a[i[:, None], k[:2]]; a[np.ix_(i, m[0] > 0)]
C(a); C(a, copy=True); C(a, dtype=np.float32); C(m); C(m, dtype=int); C((v, (i, j)), shape=(3, 4)); C((v, (i, j)))
C((v, (i, j)), (3, 4), np.float32, True); C((v[:4].copy(), k.copy(), p.copy()))
C((v[:4] + 1, q.copy(), p.copy()), (3, 3))
type_of(a)((a.data * 2, a.indices, a.indptr), shape=a.shape); sp.coo_array((a.data, a.coords), shape=a.shape)
sp.hstack([a, b]); sp.vstack([a, b], format=f); sp.vstack((a, m), dtype=float); sp.block_array([[a, None], [b, a]])
sp.bmat([[a, b], [b, a]]); sp.block_diag([a, m, b]); sp.block_diag((a, sp.eye(2)), f); sp.kron(a, b); sp.kron(a, b, f)
sp.kron(sp.eye(2), a, "coo"); sp.kron(a, m).tocsr(); sp.kronsum(a[:2, :2], b[:3, :3]); sp.triu(a); sp.tril(a, -1, f)
sp.diags(v, dtype=None); sp.diags_array([v, 2.5], offsets=[1, -1], shape=(3, 4), format=f); sp.find(a)
sp.spdiags(m, [0, -1, 2], 3, 4, f); sp.dia_array((m, [1, 0, -2]), shape=(4, 3)).tocsc(); sp.eye(3, 4, format=f) - a
sp.eye_array(3, 4) * a; sp.eye(3) @ a; a / v[:4]; a + 0; (a * (1 + 2j)).real; (a * 1j).imag; a.imag.copy(); copy.copy(a)
np.reshape(a, (6, 2)); a == None; bool(a[:1, :1].tocsr())
"""
WRITES = """
a.data *= 2; a.data[a.data < 0] = 0; a.data[:2] = 3; a.data = a.data + 1; a.data = a.data.astype(np.float32); a *= 3
x *= 2; x[0] = 0; a.eliminate_zeros(); a.sum_duplicates(); a.sort_indices(); a.prune(); a.check_format()
a.setdiag(n); a.setdiag(v, 1); a.setdiag([7], k=-1); a.resize(3, 3); a.resize((4, 5)); a[1, 2] = n; a[i, j] = v
a[1] = n; a[:, i] = n; a[:2, 1:3] = m[:2, :2]; a[:2, :2] = b[1:3, :2]; a[[2, 0]] = b[[1]]; a[a < 0] = 0; a[0, 0] += 1
"""
READS, WRITES = ([x.strip() for row in text.strip().splitlines() for x in row.split(";")] for text in (READS, WRITES))
SHARING = ["a.data", "a.data", "a.T", "C(a)", "a.tocoo(copy=False)", "C((v, (i, j)), shape=(3, 4))"]
# SciPy promises no order for these results, and ours are sorted.
UNORDERED = (
    "a[",
    "a.get",
    "a > b",
    "a <= b",
    "a == b",
    "a != b",
    "a.maximum(b)",
    "a.minimum(b)",
    "sp.eye",
    "sp.kronsum",
)
ADVICE = ("sum_duplicates()", "tocsr() first", "write to a copy", "resize a copy", "only a sparse matrix has parts")


def matrix(draw):
    """Of any class, with stored zeros, and sometimes with NaN, out of order or with duplicates."""
    count, dtype = draw.randrange(13), draw.choice([np.int64, np.float32, np.float64])
    positions = draw.choices(range(12), k=count) if draw.random() < 0.15 else draw.sample(range(12), count)
    values = np.array(draw.choices([-2, -1, 0, 1, 2, 3] + [np.nan] * (dtype is np.float32), k=count), dtype)
    (rows, columns), format = np.divmod(np.array(positions, int), 4), draw.choice(FORMATS)
    kind = getattr(scipy.sparse, f"{format}_{draw.choice(['array', 'matrix'])}")
    if format == "coo" or draw.random() < 0.7:
        return kind((values, (rows, columns)), (3, 4))
    major, minor, length = (rows, columns, 3) if format == "csr" else (columns, rows, 4)
    order = np.argsort(major, kind="stable")
    return kind((values[order], minor[order], np.searchsorted(major[order], range(length + 1))), (3, 4))


def arguments(draw):
    """Those that are always put, those that may be, and the plain ones."""
    v = np.array(draw.choices(range(-2, 3), k=5), draw.choice([np.int64, np.float64]))
    m = np.array(draw.choices([-1.5, 0, 0, 2], k=12)).reshape(3, 4)
    index = {"i": draw.choices(range(3), k=5), "j": draw.choices(range(4), k=5), "k": [1, 0, 2, 1]}
    index |= {"p": [0, 1, 3, 4], "q": draw.choices(range(3), k=4)}
    dtype, format = draw.choice([np.int32, np.int64]), draw.choice(FORMATS)
    plain = {"f": format, "n": draw.choice([-1, 0, 0, 1, 0.5]), "axis": draw.choice([0, 1, -1])}
    plain["class_name"] = f"{format}_{draw.choice(['array', 'matrix'])}"
    return {"v": v, "m": m}, {name: np.array(each, dtype) for name, each in index.items()}, plain


def run(line, sp, names):
    def type_of(a):
        return getattr(sp, f"{a.format}_{'matrix' if sp.isspmatrix(a) else 'array'}")

    names = {"np": np, "copy": copy, "sp": sp, "C": getattr(sp, names["class_name"]), "type_of": type_of, **names}
    try:
        with warnings.catch_warnings(action="ignore"):
            return (exec if line in WRITES else eval)(line, names)
    except (TypeError, ValueError, IndexError, AttributeError, NotImplementedError) as error:
        return error


def assert_dense(found, expected, story):
    assert (isinstance(found, np.matrix), np.shape(found)) == (isinstance(expected, np.matrix), np.shape(expected)), (
        story
    )
    if isinstance(expected, np.ndarray | np.generic):
        # The width of some of SciPy's counts and positions depends on the data.
        assert found.dtype == expected.dtype or found.dtype.kind == expected.dtype.kind == "i", story
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6, err_msg=story)


def arrays_of(x):
    """None where they are refused."""
    try:
        return [x.data, x.row, x.col] if x.format == "coo" else [x.data, x.indices, x.indptr]
    except gradwire.InvalidArgument:
        return None


def assert_sparse(ours, found, found_arrays, expected, story):
    assert isinstance(ours, getattr(gradwire.scipy.sparse, type(expected).__name__, gradwire.Array)), story
    assert (ours.format, found.dtype, found.shape) == (expected.format, expected.dtype, expected.shape), story
    assert_dense(found.toarray(), expected.toarray(), story)
    if expected.format != "dia" and expected.ndim == 2:
        stored, expected_stored = found.tocsr(), expected.copy().tocoo().tocsr()
        assert stored.indptr.tolist() == expected_stored.indptr.tolist(), story
        assert stored.indices.tolist() == expected_stored.indices.tolist(), story
    for own, theirs in zip(found_arrays, arrays_of(expected), strict=True) if found_arrays else ():
        assert_dense(own, theirs, story)


def assert_all_same(remote, away, home, story):
    is_sparse = gradwire.scipy.sparse.issparse
    found, arrays = remote.get((away, [arrays_of(x) if is_sparse(x) else None for x in away]))
    for number, (ours, local, own_arrays, expected) in enumerate(zip(away, found, arrays, home, strict=True)):
        if scipy.sparse.issparse(expected):
            assert_sparse(ours, local, own_arrays, expected, f"{story}\nvalue {number}")
        elif isinstance(expected, str):
            assert local == expected, story
        else:
            assert_dense(local, expected, f"{story}\nvalue {number}")


def is_corrupted_by_scipy(line, a, home):
    """It sorts and compacts arrays in place, though other matrices and vectors may share only some of them."""
    if a.format not in ("csr", "csc"):
        return False
    own = (a.data, a.indices)
    parts = [y for x in home if x is not a for y in (arrays_of(x) if getattr(x, "format", "") in FORMATS else [x])]
    is_shared = any(np.shares_memory(x, y) for x in own for y in parts if isinstance(y, np.ndarray))
    return is_shared and (line in ("a.eliminate_zeros()",) or not a.copy().has_canonical_format)


def follow(remote, seed, length=10):
    """Gives the lines on which both sides had an answer."""
    draw = random.Random(seed)
    home = [matrix(draw) for _ in range(2)]
    away, story, answered = remote.put(home), f"seed {seed}: {[type(x).__name__ for x in home]}", []
    for _ in range(length):
        line = draw.choice(draw.choices([READS, WRITES, SHARING], [5, 3, 2])[0])
        sparse = [at for at, x in enumerate(home) if scipy.sparse.issparse(x) and x.ndim == 2 and max(x.shape) < 13]
        vectors = [at for at, x in enumerate(home) if type(x) is np.ndarray and x.ndim == 1 and x.dtype.kind == "f"]
        picks = {"a": draw.choice(sparse + sparse[-1:] * 2), "b": draw.choice(sparse)}
        picks |= {"x": draw.choice(vectors)} if vectors else {}
        if (line[0] == "x" and not vectors) or is_corrupted_by_scipy(line, home[picks["a"]], home):
            continue
        put, index, plain = arguments(draw)
        story += f"\n{line} with {picks}, {plain}"
        given = {**remote.put(put), **(remote.put(index) if draw.random() < 0.5 else index), **plain}
        trial = run(line, scipy.sparse, {**deepcopy((put | index, {n: home[at] for n, at in picks.items()})), **plain})
        if isinstance(trial, Exception) or (scipy.sparse.issparse(trial) and 0 in trial.shape):
            continue
        found = run(line, gradwire.scipy.sparse, {**given, **{name: away[at] for name, at in picks.items()}})
        if isinstance(found, Exception):
            assert any(advice in str(found) for advice in ADVICE), f"{story}\n{found!r}"
            # Part of the line may have run.
            break
        expected = run(
            line, scipy.sparse, {**deepcopy((put, index)), **plain, **{n: home[at] for n, at in picks.items()}}
        )
        answered.append(line)
        if line.startswith(UNORDERED) and getattr(expected, "format", "") in FORMATS:
            expected.sum_duplicates()
            found.sum_duplicates()
        results = (
            []
            if expected is None
            else list(zip(found, expected, strict=True))
            if type(expected) is tuple
            else [(found, expected)]
        )
        assert_all_same(remote, away + [x for x, _ in results], home + [x for _, x in results], story)
        for ours, theirs in results:
            # The index arrays are snapshots here.
            if scipy.sparse.issparse(theirs) or line == "a.data":
                away.append(ours)
                home.append(theirs)
    return answered


def deepcopy(tables):
    return {name: x.copy() for table in tables for name, x in table.items()}


def test_random_programs(remote):
    answered = [line for seed in range(60) for line in follow(remote, seed)]
    assert len(answered) > 350
