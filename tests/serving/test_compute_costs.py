"""A call counts as short by its arithmetic, and not by its elements alone."""

from dataclasses import replace

import pytest

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.planning import SEED, plan
from gradwire_protos.ir.program import Apply, Program, Scan, gradient_of, program_of
from gradwire_protos.ir.spec import Layout, Spec
from gradwire_protos.ops import OPS
from gradwire_server.engine import arithmetic, compute_costs


def dense(*shape, dtype=dtypes.FLOAT32):
    return Spec(dtype, shape)


def index(*shape):
    return Spec(dtypes.INT64, shape)


def sparse(nnz, *shape, layout=Layout.COO):
    return Spec(dtypes.FLOAT32, shape, layout, len(shape), nnz, listed=True)


def node(name, *refs, **params):
    return Apply(OPS[name], refs, OPS[name].bind(params))


def is_short(program, specs):
    return compute_costs.is_short(plan(program, specs))


def call(name, *specs, **params):
    return program_of(node(name, *range(len(specs)), **params)), specs


def test_every_op_has_been_classed():
    missing = [op.name for op in OPS.values() if not arithmetic.is_classed(op)]
    assert not missing, "say in server/gradwire_server/engine/arithmetic.py how much work these ops do"
    assert not arithmetic.COUNT_OF.keys() - OPS.keys()


def test_an_op_that_nobody_has_classed_is_long():
    known = node("cumsum", 0, dim=0)
    assert is_short(program_of(known), [dense(3)])
    assert not is_short(program_of(known._replace(op=replace(known.op, name="new"))), [dense(3)])


# Each gives a call for a size, a size at which it is short, and one at which it is long though its elements are few.
CASES = {
    "matmul": (lambda n: call("matmul", dense(n, n), dense(n, n)), 128, 1000),
    "integer matmul": (lambda n: call("matmul", index(n, n), index(n, n)), 128, 300),
    "broadcast matmul": (lambda n: call("matmul", dense(n, 1, 1, 9000), dense(n, 9000, 1)), 8, 200),
    "addmm": (lambda n: call("addmm", dense(n, n), dense(n, n), dense(n)), 128, 1000),
    "einsum": (lambda n: call("einsum", dense(n, n), dense(n, n), equation="ij,jk"), 128, 1000),
    "sparse.mm": (lambda n: call("sparse.mm", sparse(50_000, 300, 300), dense(300, n)), 16, 3000),
    "dense by sparse": (lambda n: call("sparse.mm", dense(n, 300), sparse(50_000, 300, 300)), 16, 3000),
    "two sparse": (lambda n: call("sparse.addmm", dense(1), *[sparse(n, 300, 300)] * 2), 100, 40_000),
    "mm_reduce": (lambda n: call("sparse.mm_reduce", sparse(50_000, 300, 300), dense(300, n), reduce="amax"), 4, 3000),
    "sampled": (lambda n: call("sparse.sampled_addmm", sparse(9000, 99, 99), dense(99, n), dense(n, 99)), 64, 9000),
    "rows of CSR": (lambda n: call("to_sparse_csr", sparse(3, n, n)), 1000, 10**8),
    "attention": (lambda n: call("attention", *[dense(1, 2, n, 16)] * 3, SEED), 128, 8000),
    "convolution": (lambda n: call("convolution", dense(1, 1, 500, 500), dense(1, 1, n, n)), 3, 250),
    "transposed": (lambda n: call("convolution", *[dense(1, 1, n, n)] * 2, transposed=True), 16, 300),
    "stride": (lambda n: call("convolution", dense(1, 1, 9, 9), dense(1, 1, 2, 2), stride=(n,)), 16, 4000),
    "max_pool": (lambda n: call("max_pool", dense(300, 300), size=(n, n), stride=(1,)), 3, 150),
    "avg_pool": (lambda n: call("avg_pool", dense(300, 300), size=(n, n), stride=(1,)), 3, 150),
    "adaptive": (lambda n: call("adaptive_max_pool", dense(n, 1), counts=(1, n)), 100, 10**5),
    "resample": (lambda n: call("resample", dense(1, 1, n, 1), size=(1, n), mode="cubic"), 100, 10**5),
    "prime fft": (lambda n: call("fft.c2c", dense(n), dim=(0,)), 1 << 17, (1 << 17) - 1),
    "sort": (lambda n: call("sort", dense(n)), 10**4, 10**6),
    "nanmedian": (lambda n: call("nanmedian", dense(n)), 10**4, 10**6),
    "median filter": (lambda n: call("nanmedian_filter", dense(30, 30), size=(n, n)), 3, 1000),
    "prime dct": (lambda n: call("fft.dct", dense(n), dim=(0,)), 1 << 17, (1 << 17) - 1),
    "searchsorted": (lambda n: call("searchsorted", dense(n), dense(n)), 10**4, 10**6),
    "index_put": (lambda n: call("index_put", dense(2, 2), dense(), index(n, 1), index(n)), 100, 10**4),
    "roll": (lambda n: call("roll", dense(10**5), shifts=(1,) * n, dims=(0,) * n), 2, 1000),
    "empty": (lambda n: call("matmul", dense(n, 0, 0), dense(n, 0, 0)), 100, 10**9),
    "no step": (lambda n: (Program(1, (), ()), [sparse(n, 10**9)]), 1000, 10**6),
}


@pytest.mark.parametrize("name", CASES)
def test_arithmetic_makes_a_call_long(name):
    make, small, large = CASES[name]
    assert is_short(*make(small))
    assert not is_short(*make(large))


def test_a_solver_is_long_at_any_size():
    assert not is_short(*call("sparse.cg", sparse(2, 2, 2), dense(2)))


def test_a_decomposition_takes_one_entry(monkeypatch):
    monkeypatch.setitem(arithmetic.COUNT_OF, "triu", arithmetic.cubic(10))
    assert is_short(*call("triu", dense(128, 128)))
    assert not is_short(*call("triu", dense(30, 128, 128)))
    assert not is_short(*call("triu", dense(400, 400)))


def test_a_huge_shape_with_few_entries_is_short():
    assert is_short(*call("sum", sparse(100, 10**9, 10**9)))


def test_gradients_and_loops_count_the_arithmetic_within_them():
    product, specs = call("matmul", dense(400, 400), dense(400, 400))
    assert is_short(product, specs)
    assert not is_short(gradient_of(product, [0, 1], [0]), [*specs, specs[0]])
    assert not is_short(program_of(Scan(product, (0, 1), turns=3, carries=1)), specs)


def test_a_small_training_step_is_short():
    layers = (node("addmm", 0, 1, 2), node("relu", 6), node("addmm", 7, 3, 4), node("log_softmax", 8, dim=1))
    loss = Program(6, (*layers, node("nll_loss", 9, 5), node("mean", 10)), (11,))
    specs = [dense(64, 784), dense(784, 64), dense(64), dense(64, 10), dense(10), index(64), dense()]
    gradients = gradient_of(loss, [1, 2, 3, 4], [0]).nodes
    updates = tuple(node("add", weight, 6 + weight, alpha=-0.1) for weight in range(1, 5))
    assert is_short(Program(7, gradients + updates, (11, 12, 13, 14)), specs)
