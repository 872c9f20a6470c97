"""Each oracle notices a fault that crashes nothing."""

import pytest

from tests.serving.helpers import run_python

SCRIPT = """
from random import Random
from gradwire_server.engine import reuse
from gradwire_server.serving import headers
from tests.fuzz import oracles, pipelines
{fault}
random = Random(0)
for _ in range(300):
    oracles.check(pipelines.stream(random))
"""
STALE_NUMBERS = """
read = headers.read_repeat
headers.read_repeat = lambda message, wiring, earlier: read(message, wiring, earlier)._replace(numbers=earlier)
"""
OVERWRITING = "reuse._references = lambda values, number: reuse._UNSHARED"


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "complaint"), [(STALE_NUMBERS, "a repeat"), (OVERWRITING, "a stored value")])
def test_a_planted_fault_is_found(fault, complaint):
    script = SCRIPT.format(fault=fault)
    run = run_python("-c", script)
    assert f"AssertionError: {complaint}" in run.stderr, run.stderr[-3000:]
