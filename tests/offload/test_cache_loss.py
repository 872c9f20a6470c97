"""No gradient depends on what the server's cache holds."""

import numpy as np
import pytest
import torch
import torch.utils.checkpoint

SIZE = 200


def start_losses(client):
    """Forward passes whose operands are large enough to be kept, each with its dense reference."""
    matrix = torch.randn(SIZE, SIZE, dtype=torch.float64) * (torch.rand(SIZE, SIZE) < 0.1)
    x = torch.randn(SIZE, 16, dtype=torch.float64, requires_grad=True)
    pin, sparse = client.pin(matrix.to_sparse_csr()), matrix.to_sparse()
    pairs = [
        (client.sparse.mm(sparse, client.tanh(x)), matrix @ x.tanh()),
        (client.fuse(lambda x: client.tanh(pin @ x) * x)(x), (matrix @ x).tanh() * x),
    ]
    return x, [(found.square().sum(), expected.square().sum()) for found, expected in pairs]


def check_two_orders(x, losses, disturb):
    disturb()
    firsts = [[torch.autograd.grad(loss, x, create_graph=True)[0] for loss in pair] for pair in losses]
    disturb()
    for found, expected in firsts:
        torch.testing.assert_close(found, expected)
        torch.testing.assert_close(*(torch.autograd.grad(first.square().sum(), x) for first in (found, expected)))


def test_a_server_killed_between_forward_and_backward(own_server, client):
    check_two_orders(*start_losses(client), own_server.restart)
    assert own_server.metric("gradwire_cache_misses_total") > 0


def test_a_cache_too_small_for_anything(start_server):
    with start_server("--cache-limit", "0").connect() as client:
        with pytest.warns(UserWarning, match="does not fit"):
            x, losses = start_losses(client)
        check_two_orders(x, losses, lambda: None)


@pytest.mark.parametrize("size", [4, 10_000])
@pytest.mark.parametrize("sparse", [False, True])
def test_changing_a_torch_operand_is_torchs_usual_error(client, size, sparse):
    x, other = torch.ones(size, requires_grad=True), torch.ones(size).to_sparse() if sparse else torch.ones(size)
    total = client.sum(client.mul(x, other))
    other.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        total.backward()


def test_a_change_that_torch_cannot_see_is_an_error_too(client):
    x = torch.ones(10_000, requires_grad=True)
    total = client.pow(x, 2).sum()
    x.data[-1] = 5
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        total.backward()


def test_numpy_operands_and_those_of_vjp_are_copied(own_server, client):
    array, tensor, x = np.full(10_000, 3.0), torch.full((10_000,), 3.0), torch.ones(10_000, requires_grad=True)
    total = client.mul(x, array).sum()
    pullbacks = [client.vjp(lambda x: x**2, operand)[1] for operand in (array, tensor)]
    array[:], tensor[:] = 0, 0
    own_server.restart()
    total.backward()
    assert set(x.grad.tolist()) == {3}
    for pullback in pullbacks:
        assert set(pullback(np.ones(10_000))[0].tolist()) == {6}


def test_checkpointing_and_saved_tensor_hooks_work(client):
    x = torch.rand(10_000, dtype=torch.float64, requires_grad=True)
    checkpointed = torch.utils.checkpoint.checkpoint(client.tanh, x, use_reentrant=False)
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, torch.clone):
        hooked = client.tanh(x)
    for result in (checkpointed, hooked):
        torch.testing.assert_close(torch.autograd.grad(result.sum(), x)[0], 1 - x.tanh() ** 2)
