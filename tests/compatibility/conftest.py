import io
import os
import subprocess
import tarfile

import pytest

from tests.support import needs
from tests.support.servers import ROOT

RELEASE = "7e58b19"
SOURCES = ("protos", "client", "server")


def python_path(root):
    """The variable that makes a new process import gradwire from this tree."""
    return {"PYTHONPATH": os.pathsep.join(str(root / name) for name in SOURCES)}


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """The release's tree, with the shared data beside it as in a checkout."""
    archive = subprocess.run([needs.program("git"), "archive", RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs a clone whose history has the release, {RELEASE}")
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder / "tree", filter="data")
    (folder / "shared").symlink_to(ROOT.parent / "shared")
    return folder / "tree"
