import io
import os
import subprocess
import tarfile

import pytest

from tests.support import needs
from tests.support.servers import ROOT

RELEASES = ("7e58b19", "1ab81d0")
SOURCES = ("protos", "client", "server")


def python_path(root):
    """The variable that makes a new process import gradwire from this tree."""
    return {"PYTHONPATH": os.pathsep.join(str(root / name) for name in SOURCES)}


def tree_of(commit, folder):
    """A release's tree, with the shared data beside it as in a checkout."""
    archive = subprocess.run([needs.program("git"), "archive", commit], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs a clone whose history has the release {commit}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder / "tree", filter="data")
    (folder / "shared").symlink_to(ROOT.parent / "shared")
    return folder / "tree"


@pytest.fixture(scope="session")
def trees(tmp_path_factory):
    return {commit: tree_of(commit, tmp_path_factory.mktemp("release")) for commit in RELEASES}
