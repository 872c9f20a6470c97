"""Predictions beside measured peaks, over seeded random programs and their gradients."""

import json

import pytest

from gradwire_protos.ops import OPS
from tests.memory.measuring import FLOOR, is_tight
from tests.serving.helpers import run_python
from tests.support import needs
from tests.support.servers import DEVICE

# The kernel counts resident pages in batches. Each matrix here has 1 MiB or more.
NOISE = 512 << 10


def survey(kind, seeds, *types):
    needs.linux()
    run = run_python("-m", "tests.memory.survey", kind, 0, seeds, *types, GRADWIRE_TEST_DEVICE=DEVICE)
    assert run.returncode == 0, run.stderr
    return [json.loads(line) for line in run.stdout.splitlines()]


def too_low(rows, noise=NOISE):
    return [row for row in rows if any(run["measured"] > run["predicted"] + noise for run in row["runs"])]


def too_high(rows):
    """A prediction comes from specs alone, so it is held to the data that takes most. A GPU's are left high."""
    return [row for row in rows if DEVICE == "cpu" and not any(map(is_tight, row["runs"]))]


def test_every_op_and_its_two_derivatives_take_between_half_the_prediction_and_all_of_it():
    rows = survey("each-op", 1)
    assert {row["ops"][0] for row in rows} == OPS.keys()
    assert too_low(rows) == []
    assert too_high([row for row in rows if row["order"] != "rule"]) == []


def test_gradients_that_widen_a_half_type_take_no_more_than_the_prediction():
    rows = survey("widening", 1, "float16")
    assert sum(row["order"] == "rule" for row in rows) >= 4
    # Each would be short by at least one matrix of 512 KiB.
    assert too_low(rows, noise=NOISE // 4) == []


def test_so_do_random_programs_of_any_ops():
    rows = survey("any-ops", 20)
    assert sum(row["order"] == 2 and row["runs"][-1]["measured"] > 4 * FLOOR for row in rows) >= 15
    assert too_low(rows) == []
    assert too_high(rows) == []


def test_writes_to_a_few_rows_take_no_more_than_the_prediction():
    rows = survey("few-writes", 1)
    assert rows and all(row["runs"] for row in rows)
    assert too_low(rows) == []


def test_recurrent_layers_that_keep_tapes_for_their_gradients_take_no_more_than_the_prediction():
    """They may take much less, since each tape counts as all that its gradient could need."""
    rows = survey("tapes", 1)
    assert rows and all(row["runs"] for row in rows)
    assert too_low(rows) == []


def test_running_medians_and_cosine_transforms_take_no_more_than_the_prediction():
    """They may take much less, since it allows for NaN, and for all threads at their peaks together."""
    rows = survey("windows-and-cosines", 10)
    assert {row["ops"][0] for row in rows if row["order"] == 2} == {"nanmedian_filter", "fft.dct", "fft.dst"}
    assert too_low(rows) == []


def test_tiny_and_singular_determinants_take_no_more_than_the_prediction():
    rows = survey("determinants", 1)
    assert [row["order"] for row in rows if row["runs"]] == [0, 1, 2]
    assert too_low(rows) == []


@pytest.mark.parametrize(
    ("kind", "seeds"),
    [
        ("convolutions", 30),
        ("plain-filters", 2),
        ("awkward-transforms", 50),
        ("data-dependent", 30),
        ("reductions", 30),
    ],
)
def test_kinds_whose_memory_depends_on_more_than_sizes_are_held_to_the_same_bounds(kind, seeds):
    rows = survey(kind, seeds)
    assert sum(row["order"] == 2 for row in rows) == seeds and all(row["runs"] for row in rows)
    assert too_low(rows) == []
    assert too_high(rows) == []
