"""A step gives the same bits whether it is lowered anew, recognised, or captured."""

import pytest
import torch

from gradwire.transforms.recordings import Recording
from tests.torch_device import scripts

pytestmark = pytest.mark.filterwarnings("error:.*is captured")


@pytest.mark.parametrize("script", scripts.SCRIPTS, ids=lambda script: script.__name__)
def test_repeated_and_captured_steps(server, long_way, monkeypatch, script):
    with long_way(), server.connect() as remote:
        expected = scripts.run(script, remote)
    with server.connect() as remote:
        torch.testing.assert_close(scripts.run(script, remote), expected, rtol=0, atol=0)

    repeat, repetitions = Recording.repeat, []
    monkeypatch.setattr(Recording, "repeat", lambda *given: repetitions.append(None) or repeat(*given))
    with server.connect() as remote:
        torch.testing.assert_close(scripts.run(script, remote, remote.capture), expected, rtol=0, atol=0)
    assert len(repetitions) >= len(expected[0]) // 2
    if script in scripts.WITHOUT_DRAWS:
        torch.testing.assert_close(expected, scripts.run(script), rtol=1e-3, atol=1e-3)
