"""`gradwire info`, `bench` and `demo`."""

import re

from gradwire.cli import main
from tests.serving.helpers import run_python
from tests.support.servers import DEVICE


def test_info_shows_the_device_and_the_limits(server):
    run = run_python("-m", "gradwire", "info", GRADWIRE_ADDRESS=server.address)
    assert run.returncode == 0, run.stderr
    assert re.search(rf"device +{DEVICE}.*\nmemory .*\ncache .*\nroom .*\nlimits .*rank 24", run.stdout)


def test_bench_gives_a_verdict_for_each_op_family(server, capsys):
    assert main(["bench", server.address]) == 0
    table = capsys.readouterr().out
    assert re.search(r"Link: .* ms .* MB/s", table)
    for family in ("abs", "sparse.mm", "rfft2", "nanmedian"):
        assert len(re.findall(rf"^{family}, .*\d  (yes|with pins|within fuse|no)$", table, re.MULTILINE)) == 2


def test_demo_trains_checks_its_gradients_and_names_the_device(server, capsys):
    assert main(["demo", server.address]) == 0
    output = capsys.readouterr().out
    assert f"Served by {DEVICE}" in output
    assert "Gradients match local torch" in output


def test_an_error_is_one_line_and_status_1():
    run = run_python("-m", "gradwire", "info", "no-port")
    assert (run.returncode, run.stdout) == (1, "")
    assert re.fullmatch(r"gradwire: .*'no-port'.*\n", run.stderr)
