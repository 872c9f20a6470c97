import subprocess
import sys
from functools import partial

import pytest

from benchmarks.training import start_trained
from tests.support.needs import shared_data
from tests.support.servers import ROOT
from tests.torch_device import models
from tests.torch_device.following import started


@pytest.mark.slow
def test_the_benchmarks_run_and_their_answers_agree():
    command = [sys.executable, "-m", "benchmarks", "--only", "bare", "medians", "plans", "--rounds", "1"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert all(f"| {beside} |" in done.stdout for beside in ("a bare gRPC stream", "local NumPy", "local torch"))


@pytest.mark.parametrize("name", ["Cora", "LightGCN", "transformer"])
@pytest.mark.parametrize("share", [0, 0.5])
def test_a_contestant_that_trains_too_little_is_noticed(remote, name, share):
    make_job = {
        "Cora": lambda: models.graph_network_on_cora(shared_data("cora.npz")),
        "LightGCN": partial(models.recommender, 2000, 20_000),
        "transformer": partial(models.language_model, 32, 16, 4),
    }[name]

    def make_slow_job():
        job = make_job()
        return job._replace(rate=share * job.rate)

    starts = {"ours": partial(started, make_job, remote.put), "the slow one": partial(started, make_slow_job)}
    with pytest.raises(AssertionError, match="the slow one does not train"):
        start_trained(make_job, starts)
