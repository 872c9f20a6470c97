"""Predictions beside measured peaks, over seeded random programs and their gradients."""

import json

from gradwire_protos.ops import OPS
from tests.memory.measuring import FLOOR
from tests.serving.helpers import run_python
from tests.support import needs
from tests.support.servers import DEVICE

# The kernel counts resident pages in batches. Each matrix here has 1 MiB or more.
NOISE = 512 << 10
# With one of these, the prediction may be this many times the peak.
# MKL's buffers for a length with a large prime factor are allowed for in full, but not always used.
LOOSER_OPS = {"fft.c2r": 7}
# These ask for memory as they run, on top of the program's predicted peak, which may lie at another step.
LOOSER = LOOSER_OPS | {"to_sparse": 4, "to_sparse_csr": 4}


def survey(kind, seeds):
    needs.linux()
    run = run_python("-m", "tests.memory.survey", kind, 0, seeds, GRADWIRE_TEST_DEVICE=DEVICE)
    assert run.returncode == 0, run.stderr
    return [json.loads(line) for line in run.stdout.splitlines()]


def too_low(rows, noise=NOISE):
    return [row for row in rows if any(run["measured"] > run["predicted"] + noise for run in row["runs"])]


def too_high(rows, looser):
    """A prediction comes from specs alone, so it is held to the data that takes most. A GPU's are left high."""

    def is_near(row):
        factor = max(looser.get(name, 2) for name in row["ops"])
        return any(run["predicted"] <= factor * run["measured"] + FLOOR for run in row["runs"])

    return [row for row in rows if DEVICE == "cpu" and row["order"] != "rule" and not is_near(row)]


def test_every_op_and_its_two_derivatives_take_between_half_the_prediction_and_all_of_it():
    rows = survey("each-op", 1)
    assert {row["ops"][0] for row in rows} == OPS.keys()
    assert too_low(rows) == []
    assert too_high(rows, LOOSER_OPS) == []


def test_so_do_random_programs_of_any_ops():
    rows = survey("any-ops", 20)
    assert sum(row["order"] == 2 and row["runs"][-1]["measured"] > 4 * FLOOR for row in rows) >= 15
    assert too_low(rows) == []
    assert too_high(rows, LOOSER) == []


def test_writes_to_a_few_rows_take_no_more_than_the_prediction():
    rows = survey("few-writes", 1)
    assert rows and all(row["runs"] for row in rows)
    assert too_low(rows) == []
