"""Autocast and GradScaler. The reference for types is CUDA's own autocast, which torch can run on fake tensors."""

import threading
from contextlib import contextmanager

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

from gradwire.frontends.torch.device import autocast

CALLS = {
    "linear": lambda x, y: functional.linear(x, y, y.sum(0)),
    "matmul": lambda x, y: x @ y,
    "einsum": lambda x, y: torch.einsum("ij,jk", x, y),
    "multi_dot": lambda x, y: torch.linalg.multi_dot([x, y, x]),
    "conv": lambda x, y: functional.conv1d(x.unsqueeze(0), y.unsqueeze(-1)),
    "attention": lambda x, y: functional.scaled_dot_product_attention(x.unsqueeze(0), y.unsqueeze(0), y.unsqueeze(0)),
    "softmax": lambda x, y: x.softmax(0),
    "softmax in a type": lambda x, y: x.softmax(0, dtype=torch.float16),
    "sum": lambda x, y: x.sum(),
    "sum of integers": lambda x, y: x.long().sum(0),
    "mean": lambda x, y: x.mean(),
    "norm": lambda x, y: x.norm(dim=1),
    "power": lambda x, y: x**2,
    "layer_norm": lambda x, y: functional.layer_norm(x, (4,), y.sum(0)),
    "cross_entropy": lambda x, y: functional.cross_entropy(x, y.argmax(1)),
    "mse": functional.mse_loss,
    "interpolate": lambda x, y: functional.interpolate(x.unsqueeze(0), scale_factor=2),
    "addcmul": lambda x, y: torch.addcmul(x, x, y),
    "gelu": lambda x, y: functional.gelu(x),
    "double": lambda x, y: x.double() @ y.double(),
    "in place": lambda x, y: x.clone().exp_(),
}


@contextmanager
def cudas_autocast(dtype):
    before = torch.get_autocast_dtype("cuda")
    torch.set_autocast_enabled("cuda", True)
    torch.set_autocast_dtype("cuda", dtype)
    try:
        yield
    finally:
        torch.set_autocast_enabled("cuda", False)
        torch.set_autocast_dtype("cuda", before)


@pytest.mark.parametrize("name", CALLS)
def test_a_result_has_cudas_type_and_the_right_value(remote, name):
    for lower in (torch.float16, torch.bfloat16):
        for types in ((torch.float32, torch.float32), (lower, torch.float32), (lower, lower)):
            operands = [torch.randn(4, 4).to(dtype) for dtype in types]
            with FakeTensorMode(), cudas_autocast(lower):
                dtype = CALLS[name](*[torch.empty(4, 4, dtype=each, device="cuda") for each in types]).dtype
            with torch.autocast(remote.device.type, lower):
                found = CALLS[name](*remote.put(operands))
            assert found.dtype is dtype, types
            exact = CALLS[name](*[x.double() for x in operands]).double()
            torch.testing.assert_close(found.cpu().double(), exact, rtol=0.05, atol=0.15)


def test_every_op_that_cuda_casts_has_a_rule():
    names = torch._C._dispatch_get_all_op_names()
    cast = {
        x for x in names if x.startswith("aten::") and torch._C._dispatch_has_kernel_for_dispatch_key(x, "AutocastCUDA")
    }
    missing = {name.removeprefix("aten::") for name in cast} - autocast.RULES.keys()
    assert len(cast) > 100
    assert {
        name for name in missing if not any(word in name for word in ("cudnn", "_thnn", "flash", "name", "sqrth"))
    } == set()


def test_it_holds_only_for_the_device_the_block_and_the_thread(remote):
    local, found = torch.ones(2, 2), []
    x = remote.put(local)
    with torch.autocast(remote.device.type):
        assert torch.is_autocast_enabled(remote.device.type) and not torch.is_autocast_enabled()
        thread = threading.Thread(target=lambda: found.append(x @ x))
        thread.start()
        thread.join()
        with torch.autocast(remote.device.type, enabled=False):
            found.append(x @ x)
        found += [local @ local, x @ x]
    with torch.autocast("cpu"):
        found.append(x @ x)
    assert [each.dtype is torch.float16 for each in [*found, x @ x]] == [False, False, False, True, False, False]


def test_a_look_at_the_flag_from_within_an_op_leaves_it_on(remote):
    class Looking(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            torch.is_autocast_enabled(remote.device.type)
            return op(*args, **(kwargs or {}))

    x = remote.put(torch.ones(2, 2))
    with torch.autocast(remote.device.type), Looking():
        assert [(x @ x).dtype for _ in range(2)] == [torch.float16] * 2


def test_a_weight_is_cast_once_and_again_after_a_write(remote):
    weight, x = remote.put((torch.ones(2, 2, requires_grad=True), torch.ones(2, 2, dtype=torch.half)))
    with torch.autocast(remote.device.type):
        with torch.no_grad():
            x @ weight
        first, second = x @ weight, x @ weight
        assert first.grad_fn.next_functions[1][0] is second.grad_fn.next_functions[1][0]
        weight.data.mul_(3)
        third = x @ weight
    (first + second + third).sum().backward()
    assert (third.tolist(), weight.grad.tolist(), weight.grad.dtype) == ([[6, 6]] * 2, [[6, 6]] * 2, torch.float32)


def test_what_cuda_leaves_to_other_kernels(remote):
    matrix, x, lstm = remote.put((torch.eye(4).to_sparse_csr(), torch.ones(4, 4), torch.nn.LSTM(4, 2)))
    with torch.autocast(remote.device.type):
        assert [each.dtype for each in (torch.sparse.mm(matrix, x), matrix @ x.half(), lstm(x)[0])] == [torch.half] * 3
        assert torch.fft.rfft(x @ x).tolist() == [[16, 0, 0]] * 4
        with pytest.raises(RuntimeError, match="unsafe to autocast"):
            functional.binary_cross_entropy(x, x)


def test_checkpointing_and_capture_follow_it(remote):
    layer, x = remote.put((torch.nn.Linear(4, 4), torch.randn(3, 4)))
    gradients = []
    for call in (layer, lambda x: checkpoint(layer, x, use_reentrant=False)):
        with torch.autocast(remote.device.type, torch.bfloat16):
            loss = call(x).square().sum()
        gradients.append(torch.autograd.grad(loss, layer.weight)[0].cpu())
    assert torch.equal(*gradients)
    captured = remote.capture(lambda x: x @ x.T)
    for is_on in [False, True] * 4:
        with torch.autocast(remote.device.type, enabled=is_on):
            assert captured(x).dtype is (torch.float16 if is_on else torch.float32)


@pytest.mark.parametrize("fused", [False, True])
def test_the_scaler_skips_grows_and_backs_off_as_on_the_cpu(remote, fused):
    def run(device):
        weights = [torch.nn.Parameter(torch.ones(shape, device=device)) for shape in ((2,), (3, 1))]
        optimizer = torch.optim.Adam(weights, fused=fused)
        scaler, states = torch.amp.GradScaler(device.type, growth_interval=2), []
        for factor in (1, 2, torch.inf, 3, torch.nan, 4, 5, 6):
            optimizer.zero_grad()
            scaler.scale(weights[0].sum() + weights[1].square().sum() * factor).backward()
            scaler.step(optimizer)
            scaler.update()
            states.append([scaler.get_scale(), *[x.detach().cpu().clone() for x in weights]])
        return states

    torch.testing.assert_close(run(remote.device), run(torch.device("cpu")))
