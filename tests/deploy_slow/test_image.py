import pytest

from tests.deploy.harness import DEPLOY, run


def test_hadolint_finds_nothing():
    assert run("hadolint", "--failure-threshold=style", DEPLOY / "Dockerfile") == ""


@pytest.mark.timeout(1800)
def test_the_cpu_image_builds_serves_and_stops():
    output = run(DEPLOY / "check-image.sh")
    assert "Gradients match" in output
    assert output.endswith("The image passed.\n")
