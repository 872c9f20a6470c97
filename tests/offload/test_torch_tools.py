"""Remote ops under torch's compilers and saved-tensor hooks."""

import pytest
import torch
from torch.autograd.graph import saved_tensors_hooks
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

from gradwire import Coo, InvalidArgument

# Large enough for the server to keep.
COUNT = 10_000


def test_a_compiled_function_calls_the_server_between_its_graphs(remote):
    pin = remote.pin(torch.eye(4).flip(0))

    def model(x):
        y, pullback = remote.vjp(remote.tanh, x.detach())
        mixed = remote.sparse.mm(Coo([[0, 1, 2, 3], [0, 1, 2, 3]], x[0]), remote.mul(x.sin(), 2).t())
        return remote.fft.fftn(mixed).abs().t() + remote.fuse(lambda x: x @ pin)(x) * pullback(y)[0]

    def reference(x):
        y = x.detach().tanh()
        return torch.fft.fftn(2 * x.sin() * x[0]).abs() + x.flip(1) * y * (1 - y * y)

    compiled = torch.compile(model, backend="eager")
    for rows in (3, 5):
        x, cotangent = torch.randn(rows, 4, requires_grad=True), torch.randn(rows, 4)
        found, expected = ([y, *torch.autograd.grad(y, x, cotangent)] for y in (compiled(x), reference(x)))
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
@pytest.mark.parametrize("record", [torch.jit.trace, lambda function, x: make_fx(function)(x)])
def test_a_recorded_graph_is_refused_since_it_would_lack_the_call(remote, record):
    with pytest.raises(InvalidArgument, match="cannot record a remote op"):
        record(lambda x: remote.abs(x), torch.ones(3))


@pytest.mark.parametrize("smallest_packed", [0, 1])
def test_backward_reads_what_a_lossy_hook_gives_back(remote, smallest_packed):
    x = torch.randn(COUNT, requires_grad=True)
    with saved_tensors_hooks(lambda t: t.bfloat16() if t.numel() >= smallest_packed else t, torch.Tensor.float):
        y = remote.pow(x, 2)
    y.sum().backward()
    assert torch.equal(x.grad, 2 * x.bfloat16().float())


def test_a_checkpoint_may_round_differently_the_second_time(remote):
    x, offsets = torch.randn(COUNT, requires_grad=True), iter([0, 1e-6])
    checkpoint(lambda x: remote.pow(x + next(offsets), 2), x, use_reentrant=False).sum().backward()
    assert torch.equal(x.grad, 2 * (x + 1e-6))
