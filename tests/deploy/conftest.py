import pytest

from tests.deploy.harness import Secrets


@pytest.fixture(scope="session")
def secrets(tmp_path_factory):
    return Secrets(tmp_path_factory.mktemp("checkout"))
