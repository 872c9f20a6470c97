"""Random programs on SciPy's sparse arrays and matrices, at home and on the server, compared after every line."""

import random
import warnings

import numpy as np
import pytest
import scipy.sparse

import gradwire

CLASSES = [f"{format}_{family}" for format in ("csr", "csc", "coo") for family in ("array", "matrix")]
# `a` and `b` are any earlier values, `s` a sparse one, and `v` and `d` a local vector and matrix.
LINES = """
a + b; a - b; a * b; a @ b; a / b; a * v; v * a; a @ v; v @ a; a * d; a + d; d - a; a / v; a @ d; a * 2; 0.5 * a; a / 4
-a; abs(a); a ** 2; a ** 3; a + 0; a + 1; a.T; a.copy(); a.astype(float); a.conj(); a.real; a.dot(b); a * np.float32(3)
a.sum(); a.sum(axis=0); a.sum(1); a.mean(axis=1); a.mean(0); np.sum(a, axis=-1); a / a.sum(axis=1); a.diagonal()
a.trace(); a[1]; a[:, 2]; a[1:]; a[[2, 0, 2]]; a[1, 2]; a[[0, 1], [2, 1]]; a.size; a.shape; s - s
s.multiply(b); s.multiply(v); s.power(2); s.toarray(); s.todense(); s.tocsr(); s.tocoo(); s.nnz; s.transpose()
a += b; a -= b; a *= 2; a /= 2; a *= b; a **= 2
a.ravel(); a.flatten(); a.A; a.A1; a.max(axis=0); a.copy().reshape(-1); np.sqrt(abs(a)); np.multiply(a, 2); a[:, 0] = 1
"""
LINES = [line.strip() for row in LINES.strip().splitlines() for line in row.split(";")]


def matrix(draw):
    """Entries in any order, with repeats and stored zeros."""
    count = draw.randrange(8)
    rows, columns, values = (
        [draw.choice(choices) for _ in range(count)] for choices in (range(3), range(3), range(-2, 3))
    )
    listed = scipy.sparse.coo_array((values, (rows, columns)), (3, 3), draw.choice([np.int64, np.float32, np.float64]))
    return getattr(scipy.sparse, draw.choice(CLASSES))(listed)


def run(line, values, picks):
    """The line's result, or its error. A statement replaces the value that it assigns to."""
    names = {"np": np, "v": np.array([1.0, 2, -4]), "d": np.arange(1.0, 10).reshape(3, 3)}
    names |= {name: values[position] for name, position in picks.items()}
    try:
        with warnings.catch_warnings(action="ignore"):
            if "= " not in line:
                result = eval(line, names)
                # NumPy has taken a sparse operand for an opaque object.
                return TypeError() if getattr(result, "dtype", None) == np.dtype(object) else result
            exec(line, names)
            values[picks["a"]] = names["a"]
    except (TypeError, ValueError, IndexError, AttributeError, NotImplementedError) as error:
        return error
    return None


def described(x):
    if scipy.sparse.issparse(x):
        # Stored zeros count as entries, and repeats do not.
        entries = x.copy().tocoo().tocsr().nnz
        # SciPy's format for a vector can depend on its values.
        return (type(x).__name__, x.dtype, x.shape, entries) if x.ndim == 2 else (x.dtype, x.shape)
    return isinstance(x, np.matrix), np.asarray(x).dtype, np.shape(x)


def assert_same(found, expected, story):
    assert described(found) == described(expected), story
    pair = (x.toarray() if scipy.sparse.issparse(x) else np.asarray(x) for x in (found, expected))
    # Repeated entries that are divided by zero one by one may give NaN where their sum gives an infinity.
    pair = (np.where(np.isfinite(x), x, np.nan) for x in pair)
    np.testing.assert_allclose(*pair, rtol=1e-5, atol=1e-6, err_msg=story)


def is_array(x):
    return scipy.sparse.issparse(x) or isinstance(x, np.ndarray)


def follow(remote, seed, length=12):
    """Gives the lines on which both sides had an answer."""
    draw = random.Random(seed)
    home = [matrix(draw) for _ in range(3)]
    away, story, answered = remote.put(home), f"seed {seed}: {home}", []
    for _ in range(length):
        sparse = [position for position, x in enumerate(home) if scipy.sparse.issparse(x)] or [0]
        picks = {"a": draw.randrange(len(home)), "b": draw.randrange(len(home)), "s": draw.choice(sparse)}
        line, before = draw.choice(LINES), [described(x) for x in home]
        story += f"\n{line} with {picks}"
        found = run(line, away, picks)
        if isinstance(found, Exception) and is_refusal(found, line, home, picks):
            continue
        expected = run(line, home, picks)
        if isinstance(expected, Exception):
            # We may have an answer where SciPy has none, as for indexing COO, but no line may change a value then.
            assert found is not None and before == [described(x) for x in home], story
            continue
        assert not isinstance(found, Exception), f"{story}\n{found!r}"
        answered.append(line)
        if is_array(expected):
            home.append(expected)
            away.append(found)
        elif expected is not None:
            assert_same(remote.get(found), expected, story)
        for ours, theirs in zip(remote.get(away), home, strict=True):
            assert_same(ours, theirs, story)
    return answered


def is_refusal(error, line, home, picks):
    """Whether it is one of the few errors that we raise where SciPy may have an answer."""
    a, b = home[picks["a"]], home[picks["b"]]
    reasons = (
        "sum_duplicates",
        "tocsr() first",
        "ambiguous",
        "only a sparse matrix has parts",
        "order in memory",
        "would have to broadcast",
    )
    is_broadcast = isinstance(error, gradwire.InvalidArgument) and "b" in line and a.shape != b.shape
    return is_broadcast or any(x in str(error) for x in reasons)


@pytest.mark.parametrize("first", [0, *(pytest.param(first, marks=pytest.mark.slow) for first in (100, 200, 300))])
def test_random_programs(remote, first):
    answered = [line for seed in range(first, first + 100) for line in follow(remote, seed)]
    assert len(answered) > 700 and len(set(answered)) > 0.9 * len(LINES)
