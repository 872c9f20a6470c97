"""Installs gradwire as users do, into new environments, and runs it outside the checkout."""

import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.support import needs
from tests.support.servers import ROOT, clean_environment

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]

# Inline and chunked data, a pin, a gradient and an error: each takes another path through gRPC and protobuf.
LIGHT_CALLS = """
import importlib.util, sys
import numpy as np
import gradwire

assert importlib.util.find_spec("torch") is None
with gradwire.connect(sys.argv[1]) as remote:
    assert remote.nanmedian(np.array([1, np.nan, 2])) == 1.5
    x = np.random.default_rng(0).normal(size=(4, 300_000))
    spectrum = remote.fft.rfft(x)
    assert type(spectrum) is np.ndarray
    np.testing.assert_allclose(spectrum, np.fft.rfft(x), atol=1e-8)
    a = gradwire.Coo(np.array([[0, 0, 1, 1], [0, 1, 0, 1]]), np.array([2.0, 1, 1, 3]))
    pin = remote.pin(a)
    value, gradient = remote.value_and_grad(lambda b: remote.sum(remote.sparse.mm(pin, b)))(np.ones(2))
    assert (value, gradient.tolist()) == (7, [3, 4])
    try:
        remote.sparse.cg(a, np.ones(2), maxiter=1)
    except gradwire.NotConverged:
        print("done")
"""


def run(*command, cwd, status=0):
    environment = clean_environment()
    environment.pop("PYTHONPATH", None)
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stderr if status else done.stdout


def with_dependencies(name):
    yield (distribution := metadata.distribution(name))
    for requirement in map(Requirement, distribution.requires or ()):
        if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
            yield from with_dependencies(requirement.name)


class Environment:
    def __init__(self, folder):
        self.folder = folder
        venv.create(folder, symlinks=True)

    def run(self, program, *arguments, status=0):
        return run(self.folder / "bin" / program, *arguments, cwd=self.folder, status=status)

    def install(self, *requirements):
        pip = [sys.executable, "-m", "pip", "--python", self.folder / "bin/python"]
        run(*pip, "install", "--no-compile", *requirements, cwd=self.folder)

    def borrow_torch(self):
        """Links only torch and what it needs, so pip must still bring all that gradwire declares."""
        site = Path(sysconfig.get_path("purelib", "venv", {"base": self.folder}))
        distributions = list(with_dependencies("torch"))
        entries = {each.locate_file(file.parts[0]) for each in distributions for file in each.files}
        for entry in entries:
            if entry.name not in ("..", "__pycache__"):
                (site / entry.name).symlink_to(entry)

    def check_demo_with_a_private_server(self):
        script = "import gradwire, gradwire_protos, gradwire_server as s, sys; assert 'torch' not in sys.modules\n"
        files = self.run("python", "-c", script + "print(gradwire.__file__, gradwire_protos.__file__, s.__file__)")
        assert [Path(file).is_relative_to(self.folder) for file in files.split()] == [True] * 3
        assert self.run("gradwire-server", "--version").strip() == PROJECT["version"]
        assert "Gradients match local torch" in self.run("gradwire", "demo")
        # A solver's set-up runs in a process of its own, which must find the installed packages.
        script = "import gradwire, numpy, scipy.sparse as sp; a = sp.eye_array(500) * 2\n"
        assert (
            self.run("python", "-c", script + "print(gradwire.connect().sparse.solve(a, numpy.ones(500)).sum())")
            == "250.0\n"
        )

    def check_light_client(self, server):
        assert self.run("python", "-c", LIGHT_CALLS, server.address) == "done\n"
        assert "Gradients match NumPy" in self.run("gradwire", "demo", server.address)


@pytest.fixture
def environment(tmp_path):
    return Environment(tmp_path / "environment")


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    """The working tree as a commit, so that edits count and builds leave nothing in the checkout."""
    git, folder = needs.program("git"), tmp_path_factory.mktemp("repository")
    for name in run(git, "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    identity = ("-c", "user.name=test", "-c", "user.email=test@localhost")
    for arguments in (["init"], ["add", "."], [*identity, "commit", "--no-gpg-sign", "-m", "Snapshot"]):
        run(git, *arguments, cwd=folder)
    return folder


@pytest.fixture(scope="session")
def wheel(repository, tmp_path_factory):
    """Built from the source distribution, which checks that one too."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, repository, cwd=folder)
    return next(folder.glob("*.whl"))


def test_the_wheel_runs_the_demo(environment, wheel):
    environment.borrow_torch()
    environment.install(f"{wheel}[server]")
    environment.check_demo_with_a_private_server()


def test_the_wheel_holds_the_packages_and_nothing_else(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    packages = {"gradwire", "gradwire_protos", "gradwire_server"}
    assert {name.partition("/")[0] for name in names} == {*packages, f"gradwire-{PROJECT['version']}.dist-info"}
    assert {f"{package}/py.typed" for package in packages} | {"gradwire_protos/v1/service.proto"} <= names


def test_an_install_from_git_runs_the_demo(environment, repository):
    environment.borrow_torch()
    environment.install(f"gradwire[server] @ git+file://localhost{repository}")
    environment.check_demo_with_a_private_server()


def test_the_base_install_works_without_torch(environment, wheel, server):
    environment.install(wheel)
    environment.check_light_client(server)
    assert "server extra" in environment.run("gradwire", "demo", status=1)
    assert "server extra" in environment.run("gradwire-server", "--listen", "127.0.0.1:0", status=2)


def test_the_client_works_on_its_oldest_dependencies(environment, wheel, server):
    floors = [dependency.replace(">=", "==") for dependency in PROJECT["dependencies"]]
    assert all("==" in floor for floor in floors)
    environment.install("--only-binary=:all:", wheel, *floors)
    environment.check_light_client(server)
