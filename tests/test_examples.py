import re
import subprocess
import sys

import numpy as np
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


def test_clipping_removes_cosmic_rays_and_a_median_the_sky(server):
    output = run(server, "stack_frames.py", with_torch=False)
    # Photon noise alone gives about sqrt(430 / 24) = 4.2 counts.
    assert figure(output, "clipped mean: error") < 5 < 500 < figure(output, "plain mean: error")
    assert figure(output, "without the background: error") < 5


@pytest.mark.slow
@pytest.mark.parametrize(("name", "data"), [("co2_cycle.py", ["co2.csv"]), ("stack_frames.py", [])])
def test_the_results_are_drawn(server, tmp_path, name, data):
    pytest.importorskip("matplotlib", reason="needs tests/requirements.txt")
    picture = tmp_path / "result.png"
    run(server, name, *map(shared_data, data), "--picture", picture, with_torch=False)
    assert picture.read_bytes().startswith(b"\x89PNG")


def test_the_conductivity_is_recovered(server):
    assert figure(run(server, "fit_poisson.py", with_torch=False), "conductivity") == pytest.approx(3, abs=1e-3)


def test_the_beam_is_drawn(server, tmp_path):
    picture = tmp_path / "beam.png"
    output = run(
        server, "topology.py", "--size", "60", "20", "--iterations", "3", "--picture", picture, with_torch=False
    )
    # That of the uniform beam of this size is well known.
    assert figure(output, "iteration 1: compliance") == pytest.approx(1007.022, abs=1e-3)
    assert figure(output, "volume fraction") == 0.5 and picture.read_bytes().startswith(b"\x89PNG")


def test_the_beam_is_scipys_and_only_its_compliance_is_downloaded(server):
    source, ours, scipys = (ROOT / "examples" / "topology.py").read_text(), {"__name__": "ours"}, {"__name__": "scipys"}
    exec(source, ours)
    exec(source.replace("gradwire.scipy", "scipy"), scipys)
    with server.connect(recover=False) as remote:
        beam, iterations = remote.put(ours["half_beam"](45, 15)), 10
        ours["optimise"](beam, 2)
        before = remote.stats()
        density = ours["optimise"](beam, iterations)
        cost = {name: (total - before[name]) / iterations for name, total in remote.stats().items()}
        density = remote.get(density)
    assert cost["round_trips"] == 1 and cost["bytes_received"] < 200 and cost["bytes_sent"] < 5_000
    np.testing.assert_allclose(density, scipys["optimise"](scipys["half_beam"](45, 15), iterations), atol=1e-6)
