"""Once an error in the data has been raised, what a failed op wrote in place has its last good value again."""

import copy
import io
from functools import partial

import numpy as np
import pytest
import torch
from torch.nn import functional

from gradwire import InvalidArgument

STEPS, BAD_STEP = 90, 20
OPTIMIZERS = {
    "Adam": torch.optim.Adam,
    "AdamW": partial(torch.optim.AdamW, weight_decay=0.5),
    "AdamW, op by op": partial(torch.optim.AdamW, weight_decay=0.5, foreach=False),
    "AdamW, fused": partial(torch.optim.AdamW, weight_decay=0.5, fused=True),
    "SGD with momentum": partial(torch.optim.SGD, momentum=0.9),
}


@pytest.fixture(params=[True, False], ids=["with recovery", "without"])
def either(request, own_server):
    with own_server.connect(recover=request.param) as client:
        yield client


def train(put, make_optimizer, steps, read, bad_step=BAD_STEP):
    """The README's loop in a `try`. Gives the saved state, and the steps at which it raised."""
    torch.manual_seed(0)
    model, raised = put(torch.nn.Linear(4, 3).double()), []
    batches = [(torch.randn(8, 4).double(), torch.randint(3, (8,))) for _ in range(STEPS)]
    batches[bad_step][1][0] = 3
    optimizer = make_optimizer(model.parameters(), lr=0.05)
    for step in steps:
        x, y = put(batches[step])
        try:
            optimizer.zero_grad()
            loss = functional.cross_entropy(model(x), y)
            loss.backward()
            optimizer.step()
            read(loss)
        except (IndexError, InvalidArgument):
            raised.append(step)
    torch.save((model.state_dict(), optimizer.state_dict()["state"]), file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue())), raised


@pytest.mark.parametrize("bad_step", [0, BAD_STEP])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_step_with_a_bad_label_is_skipped_as_at_home(either, name, bad_step):
    found, expected = (train(put, OPTIMIZERS[name], range(30), float, bad_step) for put in (either.put, copy.copy))
    assert found[1] == [bad_step]
    torch.testing.assert_close(found, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("reading", ["nothing", "futures", "the future before"])
def test_a_loop_that_does_not_wait_meets_the_error_and_loses_only_the_steps_until_then(either, reading):
    futures = []

    def read(loss):
        if reading != "nothing":
            futures.append(either.get_async(loss))
        if reading == "the future before" and len(futures) > 1:
            earlier, latest = futures[0], futures.pop()
            futures.clear()
            earlier.result()
            futures.append(latest)

    found, raised = train(either.put, OPTIMIZERS["AdamW"], range(STEPS), read)
    assert raised and BAD_STEP < raised[0] <= BAD_STEP + 36
    survivors = [step for step in range(STEPS) if not BAD_STEP <= step <= raised[0]]
    torch.testing.assert_close(found, train(copy.copy, OPTIMIZERS["AdamW"], survivors, float)[0], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("is_sent_between", [False, True])
def test_arrays_and_their_views_get_their_last_good_values_back(either, is_sent_between):
    x, overwritten, far = either.put((np.arange(20_000.0), np.zeros(2), np.array([0, 20_000])))
    tail = x[-2:]
    for _ in range(3):
        x += 1
        overwritten += 2
        if is_sent_between:
            either.get_async(x[0])
    bad = x[far]
    tail *= bad
    overwritten[...] = bad
    x += 1
    with pytest.raises(InvalidArgument, match="holds 20000"):
        either.get(tail)
    assert (tail.tolist(), float(x[0]), overwritten.tolist()) == ([20_001, 20_002], 3, [6, 6])
    with pytest.raises(InvalidArgument, match="holds 20000"):
        either.get(bad)
    either.sync()


def test_sync_never_leaves_a_failed_update_unreported(client):
    x = client.put(np.ones(2))
    bad = x[client.put(np.array([0, 2]))]
    for _ in range(2):
        x += bad
        with pytest.raises(InvalidArgument, match="holds 2"):
            client.sync()
        assert x.tolist() == [1, 1]


@pytest.mark.parametrize("in_place", [True, False])
def test_a_loop_on_arrays_meets_the_error_before_its_end(client, in_place):
    x = client.put(np.ones(2))
    step = x[client.put(np.array([0, 2]))]
    with pytest.raises(InvalidArgument, match="holds 2"):
        for _ in range(200_000):
            x = x.__iadd__(step) if in_place else x + step
    assert not in_place or x.tolist() == [1, 1]


def test_a_failed_value_that_nothing_builds_on_stops_no_loop(client):
    x = client.put(np.zeros(2))
    bad = x[client.put(np.array([2]))]
    for _ in range(20):
        x += 1
        client.get_async(x).result()
    assert x.tolist() == [20, 20]
    assert "holds 2" in str(client.get_async(bad).exception())


@pytest.mark.parametrize("update", ["mul_", "div_", "values"])
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_a_sparse_tensor_gets_its_entries_back(client, layout, update):
    a, far = client.put((torch.eye(2).to_sparse(layout=layout), torch.tensor([2])))
    a.values()
    bad = client.put(torch.ones(2))[far].sum()
    for _ in range(2):
        a.values().mul_(bad) if update == "values" else getattr(a, update)(bad)
    with pytest.raises(InvalidArgument, match="holds 2"):
        a.cpu()
    assert (a.to_dense().tolist(), a.coalesce().values().tolist() if a.is_sparse else a.values().tolist()) == (
        [[1, 0], [0, 1]],
        [1, 1],
    )
