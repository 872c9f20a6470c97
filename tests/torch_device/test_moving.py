"""Tensors and modules go to the device and come back, as they would with CUDA."""

import copy
import io
import pickle
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
from torch import nn
from torch._tensor_str import printoptions

import gradwire
from tests.support.servers import clean_environment

pytestmark = pytest.mark.usefixtures("no_checkpoints")


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int64, torch.bfloat16, torch.float64, torch.cfloat])
def test_put_takes_a_snapshot_and_get_gives_it_back(remote, dtype):
    x = (torch.rand(3, 4) * 5).to(dtype).t()
    moved, before = remote.put(x), x.clone()
    x.zero_()
    assert isinstance(moved, torch.Tensor) and (moved.device, moved.stride()) == (remote.device, x.stride())
    assert type(remote.get(moved)) is torch.Tensor
    assert torch.equal(remote.get(moved), before) and moved.cpu().stride() == x.stride()


def test_containers_are_mapped_and_read_in_one_round_trip(remote, round_trips):
    tree = remote.put({"torch": [torch.ones(2), torch.eye(2).to_sparse()], "numpy": np.ones(2), "other": "text"})
    found = remote.get([tree["torch"][0] + 1, tree["torch"][1] * 2, tree["numpy"] * 3, tree["other"]])
    assert round_trips() == 1
    assert [found[0].tolist(), found[1].values().tolist(), found[2].tolist()] == [[2, 2], [2, 2], [3, 3]]
    assert found[3] == "text"


def test_ops_are_only_recorded_until_something_is_read(remote, round_trips):
    x = torch.arange(6.0).to(remote.device)
    for _ in range(50):
        x = torch.relu(x.view(2, 3).t() + 1).t().flatten()
    assert round_trips() == 0
    assert (x[0].item(), round_trips()) == (50, 1)
    assert (len(x[x > 52]), round_trips()) == (3, 1)


def test_factories_make_tensors_on_the_device(alike):
    def factories(x):
        options = {"device": x.device}
        return [
            *(torch.zeros(2, **options), torch.full((2,), -0.5, **options), torch.arange(1, 2, 0.3, **options)),
            *(torch.eye(2, 3, **options), torch.linspace(0, 1, 5, **options), torch.tensor([[1, 2]], **options)),
            *(torch.hann_window(8, **options), torch.fft.rfftfreq(7, **options), torch.tril_indices(3, 3, **options)),
            *(
                x.new_tensor([3.0]),
                x.new_full((1,), 7),
                torch.ones_like(x, dtype=torch.int8),
                torch.as_tensor(1, **options),
            ),
        ]

    alike(factories, torch.ones(2))


def test_gradients_cross_in_both_directions(remote):
    here, there = torch.tensor([1.0, 2], requires_grad=True), remote.put(torch.tensor([3.0, 4], requires_grad=True))
    ((here.to(remote.device) * there).cpu() * here).sum().backward()
    assert (here.grad.device.type, here.grad.tolist()) == ("cpu", [6, 16])
    assert (there.grad.device, there.grad.tolist()) == (remote.device, [1, 4])


def tied():
    model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Tanh(), nn.Linear(3, 3))
    model[3].weight = model[0].weight
    return model


def test_put_of_a_module_keeps_ties_hooks_and_an_earlier_optimizer(remote):
    def train(put):
        torch.manual_seed(0)
        model, x = tied(), torch.randn(5, 3)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        model[0].weight.register_hook(lambda gradient: gradient * 3)
        # A graph from before the move is still alive.
        earlier = model(x).sum()
        earlier.backward(retain_graph=True)
        assert put(model) is model and model[3].weight is model[0].weight
        model(put(x)).square().sum().backward()
        optimizer.step()
        return model.state_dict()

    torch.testing.assert_close(remote.get(train(remote.put)), train(lambda x: x))


def test_put_leaves_the_callers_buffers_and_attributes_alone(remote):
    model, scale, shift = nn.Linear(2, 2), torch.ones(2), torch.ones(2)
    model.register_buffer("scale", scale)
    model.shift = shift
    remote.put(model)
    assert {model.scale.device, model.shift.device} == {remote.device} and scale.is_cpu and shift.is_cpu


def test_get_of_a_module_is_a_local_copy(remote, round_trips):
    model = remote.put(tied()).double()
    copied = remote.get(model)
    assert round_trips() == 1 and model[0].weight.device == remote.device
    assert type(copied[0].weight) is nn.Parameter and copied[3].weight is copied[0].weight
    assert copied(torch.ones(2, 3, dtype=torch.float64)).is_cpu


def test_a_module_moves_by_to_and_cpu(remote):
    model, x = nn.LSTM(2, 3), torch.randn(4, 2)
    expected = model(x)[0]
    torch.testing.assert_close(model.to(remote.device)(x.to(remote.device))[0].cpu(), expected)
    torch.testing.assert_close(model.cpu()(x)[0], expected)


def test_deepcopy_shares_nothing(remote):
    model = remote.put(tied())
    copied = copy.deepcopy(model)
    with torch.no_grad():
        copied[0].weight.zero_()
    assert isinstance(copied[0].weight, nn.Parameter) and copied[0].weight.device == remote.device
    assert not copied[3].weight.any() and model[3].weight.any()


def test_what_is_saved_loads_without_gradwire(remote, tmp_path):
    model = remote.put(nn.Linear(2, 1))
    nn.init.constant_(model.weight, 3)
    torch.save(
        {"state": model.state_dict(), "model": model, "sparse": remote.put(torch.eye(2).to_sparse())},
        tmp_path / "saved",
    )
    script = """
import sys, torch
sys.modules["gradwire"] = None
saved = torch.load(sys.argv[1], weights_only=False)
print(saved["state"]["weight"], type(saved["model"].weight).__name__, saved["sparse"].to_dense().trace())
"""
    done = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "saved"], env=clean_environment(), capture_output=True, text=True
    )
    assert done.stdout == "tensor([[3., 3.]]) Parameter tensor(2.)\n", done.stderr
    assert pickle.loads(pickle.dumps(model.bias)).is_cpu


def test_training_resumes_from_state_dicts(remote):
    def start():
        model = remote.put(tied())
        return model, torch.optim.Adam(model.parameters(), 0.1)

    def step(model, optimizer):
        optimizer.zero_grad()
        model(torch.eye(3, device=remote.device)).square().sum().backward()
        optimizer.step()
        return remote.get(model.state_dict())

    first, second, file = start(), start(), io.BytesIO()
    step(*first)
    torch.save([each.state_dict() for each in first], file)
    file.seek(0)
    for each, state in zip(second, torch.load(file, weights_only=True), strict=True):
        each.load_state_dict(state)
    torch.testing.assert_close(step(*second), step(*first))


def test_printing_downloads_only_what_it_shows(remote):
    x = torch.arange(10**6, device=remote.device).view(1000, 1000)
    before, named = remote.stats().bytes_received, f", device='gradwire:{remote.device.index}')"
    assert repr(x) == f"{torch.arange(10**6).view(1000, 1000)!r}"[:-1] + named
    assert remote.stats().bytes_received - before < 5000
    for options in ({"profile": "full"}, {"edgeitems": 5}, {"edgeitems": 1, "threshold": 4}):
        with printoptions(**options):
            assert repr(x[:12, :100]) == repr(x[:12, :100].cpu())[:-1] + named
    assert f"{x[0, 3] / 2:.2f}" == "1.50"
    with pytest.raises(TypeError, match="remote.get"):
        np.asarray(x)


def test_tensors_on_different_devices_do_not_mix(server, remote):
    x = remote.put(torch.ones(2))
    assert (x + torch.tensor(1.0)).tolist() == [2, 2] and x[torch.tensor([1])].tolist() == [1]
    with pytest.raises(RuntimeError, match="remote.put"):
        x + torch.ones(2)
    with pytest.raises(RuntimeError, match="cpu"):
        torch.ones(()).add_(x[0])
    with server.connect() as other:
        assert other.device != remote.device
        with pytest.raises(gradwire.InvalidArgument, match="two clients"):
            x + other.put(torch.ones(2))
        assert (x.to(other.device) + torch.ones(2, device=other.device)).tolist() == [2, 2]


def test_threads_train_side_by_side(remote):
    found = {}

    def work(scale):
        x = torch.ones(3, device=remote.device, requires_grad=True)
        for _ in range(20):
            (x * scale).sum().backward()
            found[scale] = x.grad.tolist()

    threads = [threading.Thread(target=work, args=(scale,)) for scale in (1, 2, 3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert found == {scale: [20 * scale] * 3 for scale in (1, 2, 3)}


def test_other_tensors_are_as_they_were(remote):
    accelerator = torch.accelerator.current_accelerator()
    remote.put(torch.ones(2, requires_grad=True)).sum().backward()
    x = torch.sparse_coo_tensor([[1, 1]], [1.0, 2], (2,), check_invariants=True)
    assert type(x) is torch.Tensor and not x.is_coalesced() and type(torch.zeros(2)) is torch.Tensor
    assert torch.get_default_device().type == "cpu" and torch.accelerator.current_accelerator() == accelerator
    loader = torch.utils.data.DataLoader(range(4), 2, num_workers=1)
    assert [batch.to(remote.device).sum().item() for batch in loader] == [1, 5]


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_gradients_cross_to_local_cuda(remote):
    x = torch.ones(2, device="cuda", requires_grad=True)
    (x.to(remote.device) * 3).cuda().sum().backward()
    assert x.grad.is_cuda and x.grad.tolist() == [3, 3]


def test_a_list_of_results_makes_a_tensor(remote):
    x = remote.put(torch.arange(3.0))
    assert torch.tensor([x.sum(), x[1]]).tolist() == [3, 1]


@pytest.mark.parametrize("dtype", [torch.int8, torch.int32, torch.int64])
def test_a_range_of_integers_with_a_fractional_step_is_torchs(remote, dtype):
    found = torch.arange(0, 4, 1.5, dtype=dtype, device=remote.device)
    assert found.tolist() == torch.arange(0, 4, 1.5, dtype=dtype).tolist()
