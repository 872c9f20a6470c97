"""`remote.*` ops take device tensors, give them back, and are recorded with their gradients."""

import numpy as np
import pytest
import torch

import gradwire

CALLS = {
    "nanmedian": lambda r, a, x: r.nanmedian(x * x, 0),
    "fft": lambda r, a, x: r.fft.irfft(r.fft.rfft(x) ** 2, 3),
    "sparse.mm": lambda r, a, x: r.sparse.mm(r.tanh(a), x),
    "cg": lambda r, a, x: r.sparse.cg(a, x, rtol=1e-12),
    "values": lambda r, a, x: r.sparse.values(r.mul(a, r.sum(x, 1))),
    "sparse result": lambda r, a, x: r.to_dense(r.sparse.sampled_addmm(a, x, r.t(x))),
    "Coo": lambda r, a, x: r.to_dense(gradwire.Coo([[0, 2, 2, 1]], x[:, 0] ** 2)),
    "Csr": lambda r, a, x: r.sparse.mm(gradwire.Csr([0, 1, 4], [3, 2, 0, 1], x[:, 0] ** 2, (2, 4)), x),
    "fused Coo": lambda r, a, x: r.fuse(r.to_dense)(gradwire.Coo([[0, 2, 2, 1]], x[:, 0] ** 2)),
    "composed": lambda r, a, x: r.stack([r.sort(x, 0)[0], r.clamp(x, -0.5, 0.5)]),
    "beside local ones": lambda r, a, x: r.add(r.mul(x, np.arange(3.0)), r.pin(np.ones(3))),
    "fused": lambda r, a, x: r.fuse(lambda x: r.tanh(a @ x) * x.sum())(x),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_call_gives_what_it_does_on_local_tensors(remote, round_trips, name):
    def run(a, x):
        result = CALLS[name](remote, a, x)
        for_a, for_x = torch.autograd.grad(result.sin().sum(), (a, x), create_graph=True, allow_unused=True)
        return result, for_x, torch.autograd.grad(for_x.square().sum(), x), () if for_a is None else for_a

    a = (torch.eye(4) * 4 + torch.ones(4, 4).triu(3) + torch.ones(4, 4).tril(-3)).double().to_sparse().requires_grad_()
    x = torch.randn(4, 3, dtype=torch.float64, requires_grad=True)
    found = run(*remote.put((a, x)))
    assert found[0].device == remote.device and round_trips() == (name == "beside local ones")
    torch.testing.assert_close(remote.get(found), run(a, x))


def test_a_local_operand_gets_its_gradient(remote):
    here = torch.ones(2, requires_grad=True)
    remote.mul(remote.put(torch.tensor([2.0, 3])), here).sum().backward()
    assert here.grad.tolist() == [2, 3]


def test_a_call_that_would_download_in_silence_is_refused(remote):
    x = remote.put(torch.ones(2))
    with pytest.raises(gradwire.InvalidArgument, match="lives on the server"):
        remote.value_and_grad(remote.sum)(x)
    with pytest.raises(gradwire.InvalidArgument, match="lives on the server"):
        remote.pin(x)


def test_a_gradient_on_the_union_is_refused(remote):
    x, y = remote.put((torch.eye(2).to_sparse().requires_grad_(), torch.ones(2, 2).to_sparse()))
    with pytest.raises(gradwire.InvalidArgument, match="gradient on the union"):
        remote.mul(x, y, union=True)
    assert remote.mul(x.detach(), y, union=True).values().tolist() == [1, 0, 0, 1]
