"""What libraries do with any torch device: generators, lazy modules, loading, loader workers, and reading errors."""

import copy
import io
import pickle

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

import gradwire
from tests.serving.helpers import run_python


def test_a_generator_repeats_its_draws_and_leaves_the_cpus_alone(remote):
    generator, before = torch.Generator(remote.device).manual_seed(5), torch.get_rng_state()
    twin, state = copy.deepcopy(generator), generator.get_state()

    def draw(source):
        return torch.randn(4, generator=source, device=remote.device).tolist()

    first, second = draw(generator), draw(generator)
    assert first != second and torch.equal(before, torch.get_rng_state())
    assert [draw(twin), draw(pickle.loads(pickle.dumps(twin))), draw(generator.set_state(state))] == [
        first,
        second,
        first,
    ]
    assert generator.device == twin.device == remote.device
    assert type(torch.Generator()) is type(torch.default_generator)
    assert all(isinstance(each, torch.Generator) for each in (generator, torch.default_generator))


FIRST_USE = """
import torch, gradwire

remote = gradwire.connect()
print(torch.Generator(remote.device).manual_seed(3).initial_seed())

def product(x):
    with torch.autocast("cpu"):
        return (x @ x).to(torch.get_autocast_dtype("cpu")) + torch.is_autocast_enabled("cpu")

def drawn():
    generator = torch.Generator()
    generator.manual_seed(1)
    return torch.rand([1], generator=generator)

print(torch.compile(product, backend="eager", fullgraph=True)(torch.ones(1, 1)).item())
print(torch.jit.script(drawn)().equal(drawn()))
"""


def test_a_generator_may_be_the_first_use_and_local_compilers_still_work(server, tmp_path):
    (tmp_path / "script.py").write_text(FIRST_USE)
    run = run_python(str(tmp_path / "script.py"), GRADWIRE_ADDRESS=server.address)
    assert run.stdout == "3\n2.0\nTrue\n", run.stderr


@pytest.mark.parametrize("way", ["put", "to", "made there", "copied", "loaded"])
def test_a_lazy_module_takes_its_sizes_on_the_server(remote, way):
    def make(**options):
        return nn.Sequential(nn.LazyLinear(3, **options), nn.LazyBatchNorm1d(**options))

    x, local = torch.randn(5, 4), make()
    local(x)
    model = make(device=remote.device) if way == "made there" else make()
    model = remote.put(model) if way == "put" else model.to(remote.device)
    model = copy.deepcopy(model) if way == "copied" else model
    optimizers = [torch.optim.SGD(each.parameters(), 0.1) for each in (local, model)]
    assert {each.device for each in (*model.parameters(), *model.buffers())} == {remote.device}
    if way != "loaded":
        model(remote.put(x))
    model.load_state_dict(local.state_dict())
    for each, optimizer, given in zip((local, model), optimizers, (x, remote.put(x)), strict=True):
        each(given).pow(3).sum().backward()
        optimizer.step()
    torch.testing.assert_close(remote.get(model.state_dict()), local.state_dict(), rtol=1e-4, atol=1e-4)


def test_a_lazy_module_can_change_its_type_and_come_home_before_it_runs(remote):
    assert nn.LazyLinear(2).to(remote.device).double()(remote.put(torch.ones(3).double())).dtype is torch.float64
    assert nn.LazyLinear(2).to(remote.device).cpu()(torch.ones(3)).is_cpu


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize("location", [lambda x: x, str, lambda x: {"cpu": str(x)}])
def test_loading_to_the_device_keeps_values_ties_and_gradients(remote, is_zip, location):
    base = torch.arange(12.0).view(3, 4)
    saved = {
        "views": [base, base[1:].T],
        "weight": nn.Parameter(torch.randn(2)),
        "others": [torch.randn(2, dtype=torch.cfloat).conj(), torch.empty(0), torch.tensor(7), torch.ones(2).bool()],
        "sparse": [torch.eye(3).to_sparse(), torch.eye(3).to_sparse_csr(), torch.ones(2, 3).to_sparse_csc()],
    }
    file = io.BytesIO()
    torch.save(saved, file, _use_new_zipfile_serialization=is_zip)
    with torch.sparse.check_sparse_tensor_invariants():
        loaded = torch.load(io.BytesIO(file.getvalue()), map_location=location(remote.device))
    # The non-zip format makes its sparse tensors before it reads their indices.
    remote.sync()
    assert {x.device for x in torch.utils._pytree.tree_leaves(loaded)} == {remote.device}
    torch.testing.assert_close(remote.get(loaded), saved)
    assert isinstance(loaded["weight"], nn.Parameter) and loaded["weight"].requires_grad
    loaded["views"][0].zero_()
    assert not loaded["views"][1].any()
    assert torch.load(io.BytesIO(file.getvalue()))["weight"].is_cpu


def test_a_resumed_optimizer_does_not_wait_for_its_counts(remote, round_trips):
    model = remote.put(nn.Linear(2, 2))
    optimizer, file = torch.optim.Adam(model.parameters()), io.BytesIO()
    model.weight.grad, model.bias.grad = model.weight.detach() + 1, model.bias.detach() + 1
    optimizer.step()
    torch.save(optimizer.state_dict(), file)
    optimizer.load_state_dict(torch.load(io.BytesIO(file.getvalue()), map_location=remote.device))
    optimizer.step()
    round_trips()
    optimizer.step()
    assert round_trips() == 1
    assert [state["step"].item() for state in optimizer.state.values()] == [3, 3]


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_dataset_on_the_device_gives_batches_there_from_workers(remote, start):
    x, y = torch.randn(6, 2), torch.arange(6)
    dataset = TensorDataset(remote.put(x) * 2, remote.put(y))
    batches = list(DataLoader(dataset, 4, num_workers=1, multiprocessing_context=start, timeout=100))
    assert {each.device for batch in batches for each in batch} == {remote.device}
    torch.testing.assert_close(remote.get(batches), [[2 * x[:4], y[:4]], [2 * x[4:], y[4:]]])


def test_an_error_in_a_workers_batch_is_raised_by_the_loader(remote):
    x = remote.put(torch.ones(2))
    loader = DataLoader([0], num_workers=1, collate_fn=lambda _: x[x.long() + 5], timeout=100)
    with pytest.raises(gradwire.InvalidArgument, match="index"):
        list(loader)


def test_opt_einsum_takes_them_for_torchs(alike):
    opt_einsum = pytest.importorskip("opt_einsum", reason="needs tests/requirements.txt")
    alike(lambda *given: opt_einsum.contract("ij,jk,kl->li", *given), *torch.randn(3, 4, 4))


@torch.library.custom_op("gradwire_tests::doubled", mutates_args=(), device_types="cuda")
def doubled(x: torch.Tensor) -> torch.Tensor:
    return 2 * x


MISTAKES = {
    "add": lambda x, local: x + local,
    "inner": torch.inner,
    "multi_dot": lambda x, local: torch.linalg.multi_dot([x, local]),
    "take_along_dim": lambda x, local: x.take_along_dim(local.long(), 0),
    "tensor_split": lambda x, local: x.tensor_split(x[0].long()),
    "attention": lambda x, local: functional.scaled_dot_product_attention(x, local, x),
    "convolution": lambda x, local: functional.conv1d(local[None], x[..., None]),
    "decomposition": lambda x, local: torch.logaddexp2(x, local),
    "gradient": lambda x, local: setattr(x, "grad", local),
    "cotangent": lambda x, local: (x.requires_grad_() * 2).backward(local),
    "data": lambda x, local: setattr(x, "data", local),
    "no such client": lambda x, local: torch.ones(1, device=torch.device(x.device.type, 99)),
    "no such kernel": lambda x, local: torch._empty_affine_quantized((2,), device=x.device),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_no_error_names_the_borrowed_type(remote, name):
    with pytest.raises((RuntimeError, gradwire.Error)) as raised:
        MISTAKES[name](remote.put(torch.ones(2, 2)), torch.ones(2, 2))
    assert remote.device.type not in str(raised.value).lower()


def test_a_custom_op_is_refused_as_one(remote):
    with pytest.raises(NotImplementedError, match="doubled.*no custom op or CUDA extension"):
        doubled(remote.put(torch.ones(2)))


OLD_TORCH = """
import torch, gradwire

torch.__version__ = "2.3.1+cpu"
remote = gradwire.connect()
print(remote.abs([-1]))
for call in (lambda: remote.abs(torch.ones(1)), lambda: remote.device):
    try:
        call()
    except gradwire.Error as error:
        print(error)
"""


def test_an_old_torch_is_named_and_stops_nothing_else(server):
    run = run_python("-c", OLD_TORCH, GRADWIRE_ADDRESS=server.address)
    assert run.stdout.splitlines() == [
        "[1]",
        "gradwire needs torch 2.4 or later for its tensors as operands, and this is torch 2.3.1+cpu; upgrade it",
        "gradwire needs torch 2.11 or later for tensors on the server, and this is torch 2.3.1+cpu; upgrade it",
    ], run.stderr
