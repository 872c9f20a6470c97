"""The op table's rows that differ between the sides, against the same dense references as on the CPU."""

import pytest
import torch

from tests.ops import test_cosines
from tests.ops.checks import Case, cases, samples_of
from tests.ops.operands import TORCH_FORMS, TYPES
from tests.ops.table import ROWS

FORMS = list(TORCH_FORMS.values())
DENSE = ("fft.", "nanmedian", "index", "gather", "scatter", "embedding", "segment", "resample", "pad_edges", "max_pool")
DIFFERING = [row for row in ROWS if row.name.startswith(DENSE) or any(x.sparse for x in row.samples)]
over_rows = pytest.mark.parametrize("row", DIFFERING, ids=lambda row: row.name)
test_cosines_by_fourier_transforms = test_cosines.test_seeded_arguments


@over_rows
def test_every_sample_to_the_second_derivative(remote, row):
    dtype = next(x for x in (torch.complex128, torch.float64, torch.int64) if x not in row.refused_types)
    for case in cases(row, [TORCH_FORMS[name] for name in ("coo-uncoalesced", "Csr")], [dtype]):
        case.check(remote)


@over_rows
def test_every_type_and_layout(remote, row):
    """Layouts and samples take turns."""
    for turn, dtype in enumerate(TYPES):
        form = FORMS[turn % len(FORMS)]
        if samples := samples_of(row, form, dtype):
            Case(row, samples[turn % len(samples)], form, dtype).check(remote, order=1)
