import re
import subprocess
import sys

import pytest

from tests.support.fused_gcn import accuracy_after_training
from tests.support.needs import shared_data
from tests.support.servers import ROOT

# Makes any import of torch fail, as it would on a light client.
WITHOUT_TORCH = (
    "import runpy, sys; sys.modules['torch'] = None; del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')"
)


def run(server, name, *arguments, with_torch=True):
    launcher = [] if with_torch else ["-c", WITHOUT_TORCH]
    command = [sys.executable, *launcher, ROOT / "examples" / name, *arguments, "--address", server.address]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def figure(output, label):
    return float(re.findall(rf"{label} ([0-9.]+)", output)[-1])


def test_the_graph_network_learns_cora(server):
    assert figure(run(server, "gcn.py", shared_data("cora.npz")), "test accuracy") >= 78


@pytest.mark.parametrize("attention", [False, True])
def test_a_fused_graph_network_learns_cora(remote, attention):
    assert accuracy_after_training(remote, shared_data("cora.npz"), attention) >= 0.78


def test_co2_has_a_yearly_cycle(server):
    output = run(server, "co2_cycle.py", shared_data("co2.csv"), with_torch=False)
    assert figure(output, "median") == 338.3
    assert figure(output, "strongest cycle") == pytest.approx(365.25, abs=1)


def test_the_fourier_operator_learns_darcy_flow(server):
    assert figure(run(server, "fourier_operator.py", shared_data("darcy.npz"), "--epochs", "2"), "test error") < 0.3


def test_clipping_removes_cosmic_rays(server):
    output = run(server, "stack_frames.py", with_torch=False)
    # Photon noise alone gives about sqrt(500 / 24) = 4.6 counts.
    assert figure(output, "clipped mean: error") < 5 < 500 < figure(output, "plain mean: error")


def test_the_conductivity_is_recovered(server):
    assert figure(run(server, "fit_poisson.py", with_torch=False), "conductivity") == pytest.approx(3, abs=1e-3)
