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


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"amsgrad": True, "maximize": True},
        {"weight_decay": 0.1},
        {"weight_decay": 0.1, "decoupled_weight_decay": True},
    ],
    ids=str,
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
def test_adam_as_one_block(server, long_way, options, dtype):
    """Now and then a parameter has no gradient, so that the counts of steps come apart."""

    def run(put):
        torch.manual_seed(0)
        weights = put([torch.nn.Parameter(torch.randn(size, dtype=dtype)) for size in (3, 4, 5)])
        optimizer = torch.optim.Adam([{"params": weights[:2]}, {"params": weights[2:], "lr": 0.3}], 0.1, **options)
        for step in range(16):
            optimizer.zero_grad()
            sum(x.abs().sum() for x in weights[step == 10 :]).backward()
            stale = (weights[1] * weights[1]).abs().sum()
            optimizer.step()
            optimizer.param_groups[1]["lr"] *= 0.9
            with pytest.raises(RuntimeError, match="modified by an inplace"):
                stale.backward()
        return [x.detach().cpu() for x in weights], [x["step"] for x in optimizer.state.values()]

    with long_way(), server.connect() as remote:
        expected = run(remote.put)
    with server.connect() as remote:
        torch.testing.assert_close(run(remote.put), expected, rtol=0, atol=0)
    torch.testing.assert_close(expected, run(lambda tree: tree), rtol=1e-4, atol=1e-4)
