"""Every op through CUDA's host code, against the same dense references as on the CPU."""

import pytest
import torch

from tests.ops.checks import Case, cases, samples_of
from tests.ops.operands import TORCH_FORMS, TYPES
from tests.ops.table import ROWS

FORMS = list(TORCH_FORMS.values())
# The references of the draws are the CPU's generator, which CUDA's kernels do not follow.
DRAWS = [row for row in ROWS if row.name.startswith("random.")]
over_rows = pytest.mark.parametrize("row", [row for row in ROWS if row not in DRAWS], ids=lambda row: row.name)


@over_rows
def test_every_sample_to_the_second_derivative(remote, row):
    dtype = next(x for x in (torch.complex64, torch.float32, torch.int64) if x not in row.refused_types)
    for case in cases(row, [TORCH_FORMS[name] for name in ("coo-hybrid", "Csr")], [dtype]):
        case.check(remote)


@over_rows
def test_every_sample_in_every_type(remote, row):
    """The layouts take turns."""
    for turn, dtype in enumerate(TYPES):
        for number, sample in enumerate(samples_of(row, FORMS[0], dtype), turn):
            form = FORMS[number % len(FORMS)]
            Case(row, sample, form if all(map(form.holds, sample.sparse)) else FORMS[0], dtype).check(remote, order=1)


@pytest.mark.parametrize("row", DRAWS, ids=lambda row: row.name)
def test_a_draw_follows_its_seed(remote, row):
    first, again, other = (row.call(remote, row.samples[0], [torch.tensor(seed)]) for seed in (1, 1, 2))
    assert torch.equal(first, again) and not torch.equal(first, other)
