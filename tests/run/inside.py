"""What a script sees of CUDA. test_command.py has pytest run this file under `gradwire run`."""

import copy
import io
import pickle
import threading

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

GPU = torch.device("cuda", 0)
ONES = torch.ones(2)


def in_default_device():
    with torch.device("cuda"):
        assert torch.get_default_device() == GPU
        return torch.tensor([1.0, 0]) + torch.arange(2)


def with_default_type():
    torch.set_default_tensor_type("torch.cuda.FloatTensor")
    try:
        return torch.ones(2)
    finally:
        torch.set_default_tensor_type(torch.FloatTensor)


def on_another_thread():
    found = []
    thread = threading.Thread(target=lambda: found.append(torch.ones(2, device="cuda")))
    thread.start()
    thread.join()
    return found[0]


def reloaded(x, **options):
    torch.save(x, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), **options)


WAYS = {
    "cuda": lambda: ONES.cuda(),
    "cuda with an index": lambda: ONES.cuda(0, non_blocking=True),
    "to a name": lambda: ONES.long().to("cuda", torch.float32),
    "to an index": lambda: ONES.to(device=0),
    "to a tensor's device": lambda: ONES.to(ONES.cuda().device),
    "tensor": lambda: torch.tensor([1.0, 1], device="cuda:0"),
    "as_tensor": lambda: torch.as_tensor(ONES.numpy(), device=GPU),
    "factory": lambda: torch.ones(2, device=torch.cuda.current_device()),
    "rarer factory": lambda: torch.logspace(0, 0, 2, device="cuda"),
    "window": lambda: torch.kaiser_window(2, True, 0.0, device="cuda"),
    "like a local one": lambda: torch.ones_like(ONES, device="cuda"),
    "like one there": lambda: torch.ones_like(ONES.cuda(), device="cuda"),
    "new": lambda: ONES.new_tensor([1, 1], device="cuda"),
    "sparse": lambda: torch.sparse_coo_tensor([[0, 1]], ONES, device="cuda").to_dense(),
    "legacy type": lambda: torch.cuda.FloatTensor([1, 1]),
    "legacy conversion": lambda: ONES.long().type(torch.cuda.FloatTensor),
    "legacy name": lambda: ONES.type(ONES.cuda().type()),
    "accelerator": lambda: ONES.to(torch.accelerator.current_accelerator()),
    "default device": in_default_device,
    "default type": with_default_type,
    "DataParallel": lambda: nn.DataParallel(nn.PReLU())(ONES).detach(),
    "pickled factory": lambda: pickle.loads(pickle.dumps(torch.ones))(2, device="cuda"),
    "thread": on_another_thread,
    "vmap": lambda: torch.vmap(lambda x: x * torch.ones((), device=x.device))(ONES.cuda()),
    "saved": lambda: reloaded(ONES.cuda()),
    "saved sparse": lambda: reloaded(ONES.to_sparse().cuda()).to_dense(),
    "pickled": lambda: pickle.loads(pickle.dumps(ONES.cuda())),
    "map_location": lambda: reloaded(ONES, map_location="cuda"),
    "map_location function": lambda: reloaded(ONES, map_location=lambda storage, _: storage.cuda(0)),
    "compiled": lambda: torch.compile(lambda x: x * x)(ONES.cuda()),
    "scripted": lambda: torch.jit.script(nn.ReLU()).cuda()(ONES.cuda()),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_way_to_the_gpu(way):
    x = WAYS[way]()
    assert (x.device, x.is_cuda, x.get_device(), x.type()) == (GPU, True, 0, "torch.cuda.FloatTensor")
    assert repr(x) == "tensor([1., 1.], device='cuda:0')"
    assert x.cuda() is x and x.to("cuda") is x and isinstance(x, torch.cuda.FloatTensor)
    assert not hasattr(x, "__cuda_array_interface__")


def test_local_tensors_stay_as_they_were():
    for x in (ONES, ONES.cuda().cpu(), reloaded(ONES), reloaded(ONES.cuda(), map_location="cpu")):
        assert (x.device.type, x.is_cuda, x.type(), x.numpy().tolist()) == ("cpu", False, "torch.FloatTensor", [1, 1])
    assert torch.jit.trace(lambda x: x + torch.ones(2), ONES)(ONES).tolist() == [2, 2]


@pytest.mark.parametrize("move", [nn.Module.cuda, lambda x: x.to("cuda"), lambda x: x.to(0)])
def test_modules_give_the_cpus_answers(move):
    layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    x, padding = torch.randn(2, 3, 4), torch.tensor([[False, False, True], [False] * 3])
    calls = {
        nn.TransformerEncoder(layer, 1): lambda model, x, mask: model(x, src_key_padding_mask=mask),
        nn.MultiheadAttention(4, 2, batch_first=True): lambda model, x, mask: model(x, x, x, mask),
        nn.LSTM(4, 2): lambda model, x, mask: model(x),
    }
    for model, call in calls.items():
        with torch.no_grad():
            found = call(move(copy.deepcopy(model.eval())), x.cuda(), padding.cuda())
            torch.testing.assert_close(found, call(model, x, padding), check_device=False)


def test_a_lazy_module():
    layer = nn.LazyLinear(3).cuda()
    assert layer.weight.device == GPU
    assert layer(ONES.cuda()).device == layer.weight.device == GPU


def test_pinned_memory():
    (batch,) = next(iter(DataLoader(TensorDataset(ONES), 2, pin_memory=True)))
    assert all(x.is_pinned() and x.tolist() == [1, 1] for x in (batch, torch.ones(2, pin_memory=True)))
    assert not ONES.is_pinned()


def test_the_gpu_has_a_generator_of_its_own():
    def draw():
        return torch.rand(3, device="cuda").tolist()

    torch.manual_seed(1)
    at_home, first, state, second = torch.get_rng_state(), draw(), torch.cuda.get_rng_state(), draw()
    torch.cuda.set_rng_state(state)
    assert draw() == second != first
    torch.cuda.manual_seed(1)
    with torch.random.fork_rng():
        draw()
    assert draw() == first
    assert torch.equal(at_home, torch.get_rng_state())
    assert torch.rand(3, device="cuda", generator=torch.Generator("cuda").manual_seed(1)).tolist() == first


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpointing_draws_and_casts_the_same_again(use_reentrant):
    x, weight = (torch.ones(50, 50, device="cuda", requires_grad=True) for _ in range(2))

    def gradient(call):
        torch.manual_seed(0)
        x.grad = None
        with torch.autocast("cuda"):
            y = call(lambda x: nn.functional.dropout(x / 3 @ weight), x)
        assert y.dtype is torch.float16
        y.sum().backward()
        return x.grad

    expected = gradient(lambda function, x: function(x))
    assert torch.equal(expected, gradient(lambda function, x: checkpoint(function, x, use_reentrant=use_reentrant)))


def test_a_custom_function_gets_its_casts():
    class Typed(torch.autograd.Function):
        @staticmethod
        @torch.amp.custom_fwd(device_type="cuda", cast_inputs=torch.float32)
        def forward(ctx, x):
            return x @ x

    with torch.autocast("cuda", torch.bfloat16):
        assert torch.is_autocast_enabled()
        assert Typed.apply(ONES.cuda().half()[:, None].expand(2, 2)).dtype is torch.float32


def test_streams_events_and_memory():
    start, end, stream = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True), torch.cuda.Stream()
    before = torch.cuda.memory_allocated()
    start.record()
    with torch.cuda.device(0), torch.cuda.stream(stream):
        x = torch.rand(1 << 20, device="cuda")
    torch.cuda.current_stream().wait_stream(stream)
    end.record()
    torch.cuda.synchronize()
    assert start.elapsed_time(end) > 0
    assert torch.cuda.max_memory_allocated() >= torch.cuda.memory_allocated() > before + x.nbytes // 2
    assert torch.cuda.mem_get_info()[1] == torch.cuda.get_device_properties(0).total_memory > x.nbytes


class Noise(TensorDataset):
    def __getitem__(self, index):
        return self.tensors[0][index] + torch.zeros((), device="cuda")


def test_a_spawned_worker_has_the_gpu_too():
    (batch,) = DataLoader(Noise(ONES.cuda() * 2), 2, num_workers=1, multiprocessing_context="spawn", timeout=100)
    assert (batch.device, batch.tolist()) == (GPU, [2, 2])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ONES.cuda(1), "no cuda:1.*the one GPU"),
        (lambda: torch.cuda.set_device(1), "no cuda:1.*the one GPU"),
        (lambda: ONES.cuda() + ONES, "cuda:0 and cpu"),
        (torch.cuda.CUDAGraph, "CUDAGraph needs a local GPU"),
        (torch.cuda.utilization, "utilization needs a local GPU"),
        (lambda: torch.utils.cpp_extension.CUDAExtension("fast", ["fast.cu"]), "CUDA extension needs a local GPU"),
    ],
)
def test_what_cannot_be_served_says_so(call, message):
    with pytest.raises(RuntimeError, match=message):
        call()
