"""The table's references over random shapes and patterns, with duplicates, stored zeros and empty dims."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.ops.checks import Case
from tests.ops.operands import TORCH_FORMS, D, S
from tests.ops.table import TABLE, Sample

lengths = st.sampled_from([3, 1, 2, 5, 0])
shapes = st.lists(lengths, min_size=1, max_size=4)
forms = st.sampled_from(list(TORCH_FORMS.values()))


def sparse(draw, *shape):
    return S(*shape, density=draw(st.sampled_from([0.5, 0.1, 1])))


def dims(draw, shape, fewest=1):
    listed = draw(st.permutations(range(len(shape))))[: draw(st.integers(fewest, len(shape)))]
    return [d - len(shape) * draw(st.booleans()) for d in listed]


def elementwise(draw):
    shape = draw(shapes)
    broadcast = [length if draw(st.booleans()) else 1 for length in shape[draw(st.integers(0, len(shape))) :]]
    operands = [sparse(draw, *shape), sparse(draw, *shape) if draw(st.booleans()) else D(*broadcast)]
    return draw(st.sampled_from(["add", "sub", "mul"])), Sample(*draw(st.permutations(operands)))


def products(draw):
    batch, m, k, n = (draw(lengths) for _ in range(4))
    a, b = [batch] * draw(st.booleans()) + [m, k], [batch] * draw(st.booleans()) + [k, n]
    c = [batch] * (len(a + b) > 4) + [m, n]
    left, right, addend = sparse(draw, *a), sparse(draw, *b), sparse(draw, *c)
    rows = sparse(draw, *c[:-1], k)
    choices = [
        ("sparse.mm", Sample(left, right)),
        ("sparse.mm", Sample(left, D(*b))),
        ("sparse.mm", Sample(D(*a), right)),
        ("sparse.mm", Sample(left, D(k))),
        ("sparse.addmm", Sample(D(n), left, right, beta=2, alpha=3)),
        ("hspmm", Sample(rows, D(*b))),
        ("sspaddmm", Sample(addend, rows, D(*b), beta=2)),
        ("sparse.sampled_addmm", Sample(addend, D(*a), D(*b), alpha=3)),
    ]
    return draw(st.sampled_from(choices))


def structure(draw):
    shape = draw(shapes)
    x, listed = sparse(draw, *shape), dims(draw, shape)
    choices = [
        ("transpose", Sample(x, listed[0], listed[-1])),
        ("sum", Sample(x, listed, draw(st.booleans()))),
        ("sparse.softmax", Sample(x, listed[0])),
        ("to_sparse", Sample(x, len(listed))),
        ("to_sparse", Sample(D(*shape), len(listed))),
        ("sparse_mask", Sample(D(*shape), x)),
        ("sparse.values", Sample(x)),
        ("to_dense", Sample(x)),
    ]
    return draw(st.sampled_from(choices))


def transforms(draw):
    shape = draw(st.lists(st.integers(1, 5), min_size=1, max_size=4))
    name = draw(st.sampled_from(["c2c", "r2c", "c2r"]))
    options = {"norm": draw(st.sampled_from([None, "forward", "ortho"])), "forward": draw(st.booleans())}
    options |= {"r2c": {"onesided": draw(st.booleans())}, "c2r": {"last_dim_size": draw(st.integers(1, 9))}}.get(
        name, {}
    )
    return f"fft.{name}", Sample(D(*shape), dims(draw, shape), **options)


def medians(draw):
    shape, mode = draw(shapes), draw(st.sampled_from(["avg", "min"]))
    x = D(*shape, values="with nan")
    return "nanmedian", Sample(x, dims(draw, shape, 0), draw(st.booleans()), mode=mode, only=[torch.float64])


@pytest.mark.parametrize(
    ("family", "examples"), [(elementwise, 100), (products, 200), (structure, 200), (transforms, 60), (medians, 40)]
)
def test_random_samples(remote, family, examples):
    @settings(max_examples=examples)
    @given(st.data())
    def check(data):
        name, sample = family(data.draw)
        row = TABLE[name]
        types = [
            x for x in (torch.float64, torch.complex128, torch.int32) if x in sample.only and x not in row.refused_types
        ]
        form = data.draw(forms.filter(lambda form: all(map(form.holds, sample.sparse))))
        dtype, other, seed = data.draw(st.tuples(st.sampled_from(types), forms, st.integers(0, 999)))
        Case(row, sample, form, dtype, other, seed).check(remote)

    check()
