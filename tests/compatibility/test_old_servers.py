import os
import tomllib

import pytest

import gradwire
from gradwire.transport.connection import OLDEST_SERVER
from tests.compatibility.conftest import RELEASES, python_path
from tests.support.servers import Server


@pytest.mark.parametrize("release", RELEASES)
def test_a_server_that_must_be_upgraded_is_refused_at_connect(trees, release, tmp_path):
    # A server reads its version from the installed metadata, which would be today's.
    version = tomllib.loads((trees[release] / "pyproject.toml").read_text())["project"]["version"]
    (metadata := tmp_path / f"gradwire-{version}.dist-info").mkdir()
    (metadata / "METADATA").write_text(f"Name: gradwire\nVersion: {version}\n")
    path = f"{tmp_path}{os.pathsep}{python_path(trees[release])['PYTHONPATH']}"
    # -P keeps the checkout, and the metadata that an editable install leaves there, off the path.
    launcher = ("-P", "-m", "gradwire_server")
    with Server(env={"PYTHONPATH": path}, launcher=launcher) as old, pytest.raises(gradwire.ServerError) as refusal:
        old.connect()
    assert f"runs gradwire {version}, and this client needs 0.2 or later; upgrade the server" in str(refusal.value)


def test_the_oldest_server_is_of_the_clients_own_release():
    assert gradwire.__version__.startswith("{}.{}.".format(*OLDEST_SERVER))
