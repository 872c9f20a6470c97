"""Predictions beside measured peaks, over seeded random programs and their gradients."""

import json

from gradwire_protos.ops import OPS
from tests.memory.programs import LEFT_OUT
from tests.serving.helpers import run_python
from tests.support import needs
from tests.support.servers import DEVICE

# The kernel counts resident pages in batches. Each matrix here has 1 MiB or more.
NOISE = 512 << 10
FLOOR = 4 << 20


def survey(kind, seeds):
    needs.linux()
    run = run_python("-m", "tests.memory.survey", kind, 0, seeds, GRADWIRE_TEST_DEVICE=DEVICE)
    assert run.returncode == 0, run.stderr
    rows = [json.loads(line) for line in run.stdout.splitlines()]
    assert [row for row in rows if row["measured"] > row["predicted"] + NOISE] == []
    return rows


def test_no_op_or_gradient_takes_more_than_predicted():
    assert {row["ops"][0] for row in survey("each-op", 1)} == OPS.keys() - LEFT_OUT


def test_no_program_or_second_derivative_takes_more_than_predicted():
    assert sum(row["order"] == 2 for row in survey("any-ops", 12)) >= 8


def test_programs_of_common_ops_and_their_gradients_take_at_least_half_the_prediction():
    rows = survey("common-ops", 25)
    assert [row for row in rows if row["predicted"] > 2 * row["measured"] + FLOOR] == []
    assert sum(row["measured"] > 2 * FLOOR for row in rows) >= 25
